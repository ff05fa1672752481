"""An index's SQLite file: its tables, its transactions, and its errors."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from localchat.errors import StorageError
from localchat.index.names import CHATS, index_path

VERSION = 1  # it covers the terms of prompt/words.py too
_BUSY_SECONDS = 15.0
_TABLES = (
    "CREATE TABLE IF NOT EXISTS roots (path BLOB PRIMARY KEY)",
    # A file by its path, or a chat by its id. It is read again when its stamp changes.
    "CREATE TABLE IF NOT EXISTS documents (id INTEGER PRIMARY KEY, name BLOB UNIQUE, stamp TEXT, error TEXT)",
    # The id is the document's, times 2^24, plus the passage's place in it. A chat's location is a Source's position.
    "CREATE TABLE IF NOT EXISTS passages (id INTEGER PRIMARY KEY, location TEXT, text TEXT)",
    # Which segment has each passage's words. NULL for none yet.
    "CREATE TABLE IF NOT EXISTS placed (passage INTEGER PRIMARY KEY, segment INTEGER)",
    "CREATE INDEX IF NOT EXISTS placed_by_segment ON placed (segment)",
    # The ids of some passages, and their WordIndex.
    """CREATE TABLE IF NOT EXISTS segments (
        id INTEGER PRIMARY KEY, passages BLOB, terms BLOB, starts BLOB, postings BLOB, lengths BLOB
    )""",
    # One packed vector for each sentence of the passage, all by the model whose key is in `model`.
    "CREATE TABLE IF NOT EXISTS vectors (passage INTEGER PRIMARY KEY, packed BLOB)",
    "CREATE TABLE IF NOT EXISTS model (key TEXT)",
)


class IndexDatabase:
    """For one thread. Other processes may use the file at the same time."""

    def __init__(self, name: str, create: bool) -> None:
        self._name, self._path = name, index_path(name)
        if create:
            self._create_private()
        with self._translate_errors():
            target = f"{self._path.as_uri()}?mode=rw"
            self._sql = sqlite3.connect(target, _BUSY_SECONDS, isolation_level=None, uri=True)
            try:
                self._prepare()
            except BaseException:
                self._sql.close()
                raise

    def close(self) -> None:
        self._sql.close()

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """A nested transaction joins the outer one."""
        with self._translate_errors():
            if self._sql.in_transaction:
                yield self._sql
                return
            with self._sql:
                self._sql.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield self._sql

    def purge_deleted(self) -> None:
        """Deleted text would linger in the write-ahead log."""
        with self._translate_errors():
            self._sql.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _create_private(self) -> None:
        try:
            self._path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._path.parent.mkdir(0o700, exist_ok=True)
            with suppress(FileExistsError):
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except OSError as error:
            raise self._unusable(error.strerror) from None

    def _prepare(self) -> None:
        [(version,)] = self._sql.execute("PRAGMA user_version")
        if version > VERSION:
            raise StorageError(
                f"The index {self._path} was written by a newer localchat, and was left as it is.", "Upgrade localchat."
            )
        self._sql.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
        if not version:
            self._sql.executescript("PRAGMA page_size = 16384; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")
            with self.transaction(write=True) as sql:
                for statement in (*_TABLES, f"PRAGMA user_version = {VERSION}"):
                    sql.execute(statement)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                raise StorageError(f"The index {self._name} is in use by another program.", "Try again.") from None
            if not self._path.exists():
                raise StorageError(f"The index {self._name} has been removed.", "Add its folders again.") from None
            if code not in (0, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise self._unusable(error) from None
            raise self.damaged() from None

    def damaged(self) -> StorageError:
        again = "The next search makes it again." if self._name == CHATS else "Then add its folders again."
        return StorageError(
            f"The index {self._path} is damaged. It holds only copies.",
            f"Remove it with `localchat index rm {self._name}`. {again}",
        )

    def _unusable(self, cause: object) -> StorageError:
        return StorageError(
            f"Cannot use the index {self._path}: {cause}.", "Check the free space and permissions of its folder."
        )
