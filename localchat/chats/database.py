"""The SQLite file: opening, migrating, transactions, and translating its errors."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from localchat.errors import StorageError

APPLICATION_ID = int.from_bytes(b"lcht")
_BUSY_SECONDS = 15.0
_SMALLEST_PAGE = 512
# Our statements are sound, so a plain error or a broken constraint means that the tables are not.
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)
_FTS_TOKENIZER = "tokenize=\"unicode61 remove_diacritics 2 categories 'L* N* M* So'\""

# Append only: a database's user_version is how many of these it has had. An older one is migrated by its first write,
# so that it can be read on a full or read-only disk. Reading must therefore work on every version.
MIGRATIONS: list[tuple[str, ...]] = [
    (
        f"PRAGMA application_id = {APPLICATION_ID}",
        """CREATE TABLE chats (
            number INTEGER PRIMARY KEY,
            id TEXT NOT NULL UNIQUE,
            title TEXT NOT NULL,
            created REAL NOT NULL,
            updated REAL NOT NULL,
            settings TEXT NOT NULL,
            leaf INTEGER
        )""",
        "CREATE INDEX chats_by_time ON chats (updated)",
        """CREATE TABLE messages (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            chat INTEGER NOT NULL REFERENCES chats ON DELETE CASCADE,
            parent INTEGER,
            created REAL NOT NULL,
            role TEXT NOT NULL,
            pinned INTEGER NOT NULL,
            details TEXT NOT NULL,
            content TEXT NOT NULL
        )""",
        "CREATE INDEX messages_by_chat ON messages (chat)",
        "CREATE TABLE drafts (chat_id TEXT PRIMARY KEY, text TEXT NOT NULL)",
        "CREATE TABLE prompts (id INTEGER PRIMARY KEY, chat_id TEXT NOT NULL, text TEXT NOT NULL)",
        f"CREATE VIRTUAL TABLE message_words USING fts5 (words, prefix='1 2', {_FTS_TOKENIZER})",
        f"CREATE VIRTUAL TABLE title_words USING fts5 (words, {_FTS_TOKENIZER})",
        """CREATE TRIGGER message_deleted AFTER DELETE ON messages BEGIN
            DELETE FROM message_words WHERE rowid = old.id;
        END""",
        """CREATE TRIGGER chat_deleted AFTER DELETE ON chats BEGIN
            DELETE FROM title_words WHERE rowid = old.number;
            DELETE FROM drafts WHERE chat_id = old.id;
            DELETE FROM prompts WHERE chat_id = old.id;
        END""",
    ),
    (
        "CREATE TABLE images (digest TEXT PRIMARY KEY, data BLOB NOT NULL)",
        """CREATE TABLE message_images (
            message INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
            digest TEXT NOT NULL,
            PRIMARY KEY (message, digest)
        ) WITHOUT ROWID""",
        "CREATE INDEX messages_by_image ON message_images (digest)",
        """CREATE TRIGGER image_unused AFTER DELETE ON message_images
            WHEN NOT EXISTS (SELECT 1 FROM message_images WHERE digest = old.digest) BEGIN
            DELETE FROM images WHERE digest = old.digest;
        END""",
    ),
]


class Database:
    """One connection, which threads take turns on. Other processes may write at the same time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._create_private()
        with self._translate_errors():
            try:
                self._open("NORMAL")
            except sqlite3.OperationalError as error:
                if getattr(error, "sqlite_errorcode", 0) not in (
                    sqlite3.SQLITE_IOERR_SHMOPEN,
                    sqlite3.SQLITE_IOERR_SHMSIZE,
                ):
                    raise
                self._open("EXCLUSIVE")  # a full disk has no room for the side file through which programs share it

    def close(self) -> None:
        with self._lock:
            self._sql.close()

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """A nested transaction joins the outer one."""
        with self._lock, self._translate_errors():
            if self._sql.in_transaction:
                yield self._migrated() if write else self._sql
                return
            with self._sql:
                # A reader that turns writer fails at once if another has written since, so writers lock first.
                self._sql.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield self._migrated() if write else self._sql

    def purge_deleted(self) -> None:
        """Clear deleted text and images out of the search index and the write-ahead log, where it would linger."""
        with self.transaction(write=True) as sql:
            for table in ("message_words", "title_words"):
                sql.execute(f"INSERT INTO {table} ({table}) VALUES ('optimize')")
        with self._lock, self._translate_errors():
            self._sql.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def damaged(self, cause: object) -> StorageError:
        return StorageError(
            f"The chat database {self.path} is damaged ({cause}), and was left as it is.",
            "Restore it from a backup, or move it away to start a new one. `ask --no-save` works without it.",
        )

    def _create_private(self) -> None:
        """SQLite gives its side files the permissions of this one."""
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            size = self.path.stat().st_size
        except OSError as error:
            raise self._unusable(error.strerror) from None
        if 0 < size < _SMALLEST_PAGE:  # SQLite takes some such files for new ones
            raise self.damaged("the file is too short")

    def _open(self, locking: str) -> None:
        self._sql = sqlite3.connect(
            _connection_target(self.path), _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            self._sql.execute(f"PRAGMA locking_mode = {locking}")
            self._prepare()
        except BaseException:
            self._sql.close()
            raise

    def _prepare(self) -> None:
        version = self._version()
        for setting in ("foreign_keys = ON", "synchronous = NORMAL", "secure_delete = ON"):
            self._sql.execute(f"PRAGMA {setting}")
        if not version:
            self._use_wal()
            with self.transaction(write=True):
                pass  # which creates the tables

    def _migrated(self) -> sqlite3.Connection:
        """The version is read each time, since a migration is rolled back with the write that it came with."""
        if self._sql.execute("PRAGMA user_version").fetchone() != (len(MIGRATIONS),):
            for migration in MIGRATIONS[self._version() :]:
                for statement in migration:
                    self._sql.execute(statement)
            self._sql.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
        return self._sql

    def _version(self) -> int:
        version, owner, tables = self._sql.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if version > len(MIGRATIONS):
            raise StorageError(
                f"The chat database {self.path} was written by a newer localchat (format {version}; this one reads up "
                f"to {len(MIGRATIONS)}), and was left as it is.",
                "Upgrade localchat.",
            )
        if (tables or version) and (owner != APPLICATION_ID or version < 1):
            raise self.damaged("it is not a localchat database")
        return int(version)

    def _use_wal(self) -> None:
        """SQLite does not wait for its lock here, so two first runs at once must."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._sql.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError:  # of SQLite's own message, which quotes the damage
            raise self.damaged("its tables cannot be read") from None
        except sqlite3.Error as error:
            if _code(error) in _CORRUPTION_CODES or "decode to UTF-8" in str(error):
                raise self.damaged(str(error)[:80]) from None
            if _code(error) == sqlite3.SQLITE_BUSY:
                raise StorageError(
                    f"The chat database {self.path} is locked by another program.",
                    "Close that program, then try again.",
                ) from None
            raise self._unusable(error) from None

    def _unusable(self, cause: object) -> StorageError:
        return StorageError(
            f"Cannot use the chat database {self.path}: {cause}.", "Check the free space and permissions of its folder."
        )


def _connection_target(path: Path) -> str:
    """Even to read, SQLite makes side files. Where it cannot, and no log is pending, it can do without."""
    read_only = not os.access(path.parent, os.W_OK) and not path.with_name(f"{path.name}-wal").exists()
    return f"{path.absolute().as_uri()}?immutable=1" if read_only else str(path.absolute())


def _code(error: sqlite3.Error) -> int:
    """The primary result code."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
