"""What an index holds: documents, their passages, and the passages' words and vectors.

Words are kept in segments, each the WordIndex of many passages. A segment is never changed: when one of its passages
goes, it is dissolved, and the others join a new one. So nothing deleted lingers, and no merging is ever due.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from localchat.errors import StorageError
from localchat.index.database import IndexDatabase
from localchat.index.names import CHATS, index_path
from localchat.prompt.words import WordIndex

SEGMENT_PASSAGES = 2048
PLACE_BITS = 24  # of a passage's id, below its document's
_WORD_TYPES = ("<u4", "<u4", "<u2", "<u2")
_OF_DOCUMENT = f"BETWEEN ?1 << {PLACE_BITS} AND (?1 + 1 << {PLACE_BITS}) - 1"
_VECTOR_ROWS = 2048

Ids = NDArray[np.int64]


class Entry(NamedTuple):
    """A document as it was read."""

    name: str
    stamp: str
    passages: Sequence[tuple[str, str]] = ()  # the location and the text of each
    error: str = ""  # why it could not be read


class Counts(NamedTuple):
    documents: int
    skipped: int
    passages: int


class IndexStore:
    def __init__(self, name: str, create: bool = False) -> None:
        self.name = name
        self._database = IndexDatabase(name, create)
        self.transaction = self._database.transaction

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def roots(self) -> list[str]:
        with self.transaction() as sql:
            return [os.fsdecode(path) for (path,) in sql.execute("SELECT path FROM roots ORDER BY rowid")]

    def add_roots(self, paths: Iterable[str]) -> None:
        with self.transaction(write=True) as sql:
            sql.executemany("INSERT OR IGNORE INTO roots VALUES (?)", [(os.fsencode(path),) for path in paths])

    def remove_roots(self, paths: Iterable[str]) -> None:
        with self.transaction(write=True) as sql:
            sql.executemany("DELETE FROM roots WHERE path = ?", [(os.fsencode(path),) for path in paths])

    def stamps(self, skipped: bool = True) -> dict[str, str]:
        """By name. Without `skipped`, that of a document that could not be read is blank."""
        query = "SELECT name, CASE WHEN ? OR error = '' THEN stamp ELSE '' END FROM documents"
        with self.transaction() as sql:
            return {os.fsdecode(name): stamp for name, stamp in sql.execute(query, (skipped,))}

    def counts(self) -> Counts:
        with self.transaction() as sql:
            [(documents, skipped)] = sql.execute("SELECT count(*), total(error != '') FROM documents")
            [(passages,)] = sql.execute("SELECT count(*) FROM placed")
        return Counts(documents - int(skipped), int(skipped), passages)

    def update(self, entries: Iterable[Entry], removed: Iterable[str] = ()) -> None:
        """All at once, or not at all. A passage whose text is unchanged keeps its vectors."""
        with self.transaction(write=True) as sql:
            for name in removed:
                _remove(sql, name)
            for entry in entries:
                _insert(sql, entry, _remove(sql, entry.name))
            _place(sql, with_file_names=self.name != CHATS)

    def segments(self) -> Iterator[tuple[Ids, WordIndex]]:
        """Each with the ids of its passages. One at a time, to spare memory."""
        with self.transaction() as sql:
            for _, passages, *parts in sql.execute("SELECT * FROM segments ORDER BY id"):
                yield np.frombuffer(passages, "<i8"), WordIndex(*map(np.frombuffer, parts, _WORD_TYPES))

    def passage(self, passage_id: int) -> tuple[str, str, str] | None:
        """Its document's name, its location and its text. None if another program has just removed it."""
        with self.transaction() as sql:
            row = sql.execute(
                "SELECT name, location, text FROM passages, documents WHERE passages.id = ? AND documents.id = ?",
                (passage_id, passage_id >> PLACE_BITS),
            ).fetchone()
        return (os.fsdecode(row[0]), row[1], row[2]) if row else None

    def document_ids(self, names: Iterable[str]) -> list[int]:
        with self.transaction() as sql:
            query = "SELECT id FROM documents WHERE name = ?"
            return [found for name in names for (found,) in sql.execute(query, (os.fsencode(name),))]

    def embedded(self, model_key: str) -> tuple[int, int]:
        """How many passages have this model's vectors, and how many there are."""
        with self.transaction() as sql:
            [(done,)] = sql.execute("SELECT count(*) FROM vectors") if _has_model(sql, model_key) else [(0,)]
            [(total,)] = sql.execute("SELECT count(*) FROM placed")
        return done, total

    def vectors(self, model_key: str) -> Iterator[list[tuple[int, bytes]]]:
        """Passages' ids and packed vectors, some at a time."""
        with self.transaction() as sql:
            found = sql.execute("SELECT passage, packed FROM vectors")
            while _has_model(sql, model_key) and (rows := found.fetchmany(_VECTOR_ROWS)):
                yield rows

    def without_vectors(self, model_key: str, after: int, chars: int) -> list[tuple[int, str]]:
        """The ids and texts of the next passages past the id `after`, about `chars` in all."""
        batch = []
        with self.transaction() as sql:
            lacks = "passage NOT IN (SELECT passage FROM vectors)" if _has_model(sql, model_key) else "1"
            query = f"SELECT id, text FROM placed CROSS JOIN passages ON id = passage WHERE passage > ? AND {lacks}"
            for row in sql.execute(f"{query} ORDER BY passage LIMIT 64", (after,)).fetchall():
                batch.append(row)
                if (chars := chars - len(row[1])) <= 0:
                    break
        return batch

    def add_vectors(self, model_key: str, made: Iterable[tuple[int, str, bytes]]) -> None:
        """Each for the passage with that id, if it still has that text. Another model's vectors are dropped."""
        with self.transaction(write=True) as sql:
            if not _has_model(sql, model_key):
                sql.execute("DELETE FROM vectors")
                sql.execute("REPLACE INTO model (rowid, key) VALUES (1, ?)", (model_key,))
            sql.executemany("REPLACE INTO vectors SELECT id, ?3 FROM passages WHERE id = ?1 AND text = ?2", made)

    def purge(self, names: Iterable[str]) -> None:
        self.update((), names)
        self._database.purge_deleted()


def remove_index(name: str) -> None:
    path = index_path(name)
    for suffix in ("", "-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


def forget_chats(chat_ids: Iterable[str]) -> None:
    """If their passages cannot be taken out, the whole index goes: the next search makes it again."""
    try:
        with IndexStore(CHATS) as store:
            store.purge(chat_ids)
    except StorageError:
        with suppress(OSError):
            remove_index(CHATS)


def _has_model(sql: sqlite3.Connection, key: str) -> bool:
    return bool(sql.execute("SELECT 1 FROM model WHERE key = ?", (key,)).fetchall())


def _remove(sql: sqlite3.Connection, name: str) -> dict[str, bytes]:
    """Returns its passages' vectors, by their text."""
    document = sql.execute("SELECT id FROM documents WHERE name = ?", (os.fsencode(name),)).fetchone()
    if document is None:
        return {}
    query = f"SELECT text, packed FROM vectors JOIN passages ON id = passage WHERE passage {_OF_DOCUMENT}"
    vectors = dict(sql.execute(query, document))
    for (segment,) in sql.execute(
        f"SELECT DISTINCT segment FROM placed WHERE passage {_OF_DOCUMENT}", document
    ).fetchall():
        _dissolve(sql, segment)
    for table, column in (("passages", "id"), ("placed", "passage"), ("vectors", "passage")):
        sql.execute(f"DELETE FROM {table} WHERE {column} {_OF_DOCUMENT}", document)
    sql.execute("DELETE FROM documents WHERE id = ?", document)
    return vectors


def _insert(sql: sqlite3.Connection, entry: Entry, vectors: dict[str, bytes]) -> None:
    row = os.fsencode(entry.name), entry.stamp, entry.error
    first = (sql.execute("INSERT INTO documents VALUES (NULL, ?, ?, ?)", row).lastrowid or 0) << PLACE_BITS
    rows = [(passage_id, *passage) for passage_id, passage in enumerate(entry.passages, first)]
    sql.executemany("INSERT INTO passages VALUES (?, ?, ?)", rows)
    sql.executemany("INSERT INTO placed VALUES (?, NULL)", (row[:1] for row in rows))
    sql.executemany(
        "INSERT INTO vectors VALUES (?, ?)", ((at, vectors[text]) for at, _, text in rows if text in vectors)
    )


def _dissolve(sql: sqlite3.Connection, segment: int | None) -> None:
    sql.execute("UPDATE placed SET segment = NULL WHERE segment = ?", (segment,))
    sql.execute("DELETE FROM segments WHERE id = ?", (segment,))


def _place(sql: sqlite3.Connection, with_file_names: bool) -> None:
    """Give every passage a segment. Only the last is ever short of full, and it is filled first."""
    unplaced = f"""
        SELECT passage, name, text FROM placed CROSS JOIN passages ON passages.id = passage
        CROSS JOIN documents ON documents.id = passage >> {PLACE_BITS} WHERE segment IS NULL ORDER BY passage LIMIT ?"""
    last = sql.execute("SELECT id, length(passages) / 8 FROM segments ORDER BY id DESC LIMIT 1").fetchone()
    if last and last[1] < SEGMENT_PASSAGES and sql.execute(unplaced, (1,)).fetchall():
        _dissolve(sql, last[0])
    while rows := sql.execute(unplaced, (SEGMENT_PASSAGES,)).fetchall():
        words = WordIndex.of([f"{text} {_stem(name)}" if with_file_names else text for _, name, text in rows])
        parts = [np.array([row[0] for row in rows], "<i8"), *map(np.asarray, words, _WORD_TYPES)]
        added = sql.execute("INSERT INTO segments VALUES (NULL, ?, ?, ?, ?, ?)", [part.tobytes() for part in parts])
        sql.execute(
            "UPDATE placed SET segment = ? WHERE segment IS NULL AND passage <= ?", (added.lastrowid, rows[-1][0])
        )


def _stem(path: bytes) -> str:
    """People ask for a file by its name, too."""
    return os.path.splitext(os.path.basename(path))[0].decode(errors="replace")  # noqa: PTH119, PTH122 (for speed)
