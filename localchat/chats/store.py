"""Saved chats. Messages link to their parents, so a chat is a tree, and its `leaf` picks the current branch."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Self, TypeVar

import msgspec
from msgspec import structs

from localchat import config
from localchat.chats import words
from localchat.chats.database import Database
from localchat.chats.records import Chat, Hit, SavedMessage, Time, chat_settings, new_id, title_for
from localchat.config import Preset
from localchat.errors import LocalchatError, StorageError
from localchat.index.names import CHATS, index_path
from localchat.server.rpc import encode_line
from localchat.text import well_formed

T = TypeVar("T")
MAX_PROMPTS = 1000
_CHATS = "SELECT id, title, created, updated, settings, leaf FROM chats"
_ChatRow = tuple[str, str, Time, Time, str, int | None]
_MESSAGES = "SELECT id, parent, created, pinned, details, content FROM messages"
_MessageRow = tuple[int, int | None, Time, int, str, str]
_NUMBER = "(SELECT number FROM chats WHERE id = ?)"
# Each chat, with each other chat that one of its prompts quoted.
_QUOTED_CHATS = """SELECT DISTINCT chats.id, json_extract(source.value, '$.chat_id')
    FROM messages JOIN chats ON number = chat, json_each(details, '$.stats.fit.sources') AS source
    WHERE instr(details, '"chat_id"') AND json_valid(details)"""


class ChatNotFoundError(LocalchatError):
    code = "chat_not_found"


def database_path() -> Path:
    return config.folder("data") / "chats.db"


class ChatStore:
    """Safe to share between threads, and to open in several processes."""

    def __init__(self, path: Path | None = None) -> None:
        self._database = Database(path or database_path())
        self.transaction = self._database.transaction

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    def create(self, settings: Preset | None = None, title: str = "") -> Chat:
        """A chat with no title takes one from its first question."""
        now = time.time()
        return self.restore(Chat(new_id(), title, now, now, settings or Preset()), ())

    def restore(self, chat: Chat, messages: Sequence[SavedMessage]) -> Chat:
        """Save a whole chat, its id and times as given. Parents come before their children; their ids change."""
        with self.transaction(write=True) as sql:
            sql.execute("INSERT INTO chats VALUES (NULL, ?, '', ?, 0, '{}', NULL)", (chat.id, chat.created))
            self.configure(chat.id, chat.settings)
            self.rename(chat.id, chat.title)
            ids: dict[int | None, int | None] = {None: None}
            for message in messages:
                ids[message.id] = self.add(chat.id, ids[message.parent], message).id
            self.set_leaf(chat.id, ids[chat.leaf], chat.updated)
            return self.get(chat.id)

    def set_leaf(self, chat_id: str, leaf: int | None, updated: float) -> None:
        self._write("UPDATE chats SET updated = ?, leaf = ? WHERE id = ?", updated, leaf, chat_id)

    def get(self, chat_id: str) -> Chat:
        """The chat whose id is `chat_id`, or the only one whose id starts with it."""
        start = well_formed(chat_id).strip().lower()
        rows = self._rows(list[_ChatRow], f"{_CHATS} WHERE id BETWEEN ? AND ? ORDER BY id LIMIT 2", start, start + "~")
        if not start or not rows:
            raise ChatNotFoundError(
                f"There is no chat {chat_id!r}.", "`localchat chats list` shows the ids of your chats."
            )
        if len(rows) > 1 and rows[0][0] != start:
            raise ChatNotFoundError(f"Several chats have an id that starts with {chat_id!r}.", "Give more of the id.")
        return self._chat(rows[0])

    def chats(self, limit: int | None = None) -> list[Chat]:
        """The most recently used first."""
        rows = self._rows(
            list[_ChatRow], f"{_CHATS} ORDER BY updated DESC, number DESC LIMIT ?", -1 if limit is None else limit
        )
        return [self._chat(row) for row in rows]

    def stamps(self) -> dict[str, str]:
        """By id. Each changes when its chat gains a message, or its last one is finished."""
        query = """SELECT chats.id, printf('%f %d %d', updated, leaf, length(details))
            FROM chats LEFT JOIN messages ON messages.id = leaf"""
        return dict(self._rows(list[tuple[str, str]], query))

    def latest(self) -> Chat | None:
        return next(iter(self.chats(1)), None)

    def rename(self, chat_id: str, title: str) -> None:
        title = " ".join(well_formed(title).split())
        with self.transaction(write=True) as sql:
            sql.execute("UPDATE chats SET title = ? WHERE id = ?", (title, chat_id))
            sql.execute(
                "REPLACE INTO title_words (rowid, words) SELECT number, ? FROM chats WHERE id = ?",
                (words.indexed(title), chat_id),
            )

    def configure(self, chat_id: str, settings: Preset) -> None:
        self._write("UPDATE chats SET settings = ? WHERE id = ?", _json(chat_settings(settings)), chat_id)

    def delete(self, *chat_ids: str) -> None:
        """Remove chats, the images that only they have, and their text in the indexes, prompts and disk cache."""
        import shutil

        with self.transaction(write=True) as sql:
            sql.executemany("DELETE FROM chats WHERE id = ?", [(chat_id,) for chat_id in chat_ids])
            quoting = [chat_id for chat_id, quoted in sql.execute(_QUOTED_CHATS) if quoted in chat_ids]
        for chat_id in filter(None, (*chat_ids, *quoting)):  # a KV cache holds its prompt's tokens, quotes included
            shutil.rmtree(config.disk_cache_folder(chat_id), ignore_errors=True)
        self._database.purge_deleted()
        if index_path(CHATS).exists():
            from localchat.index.store import forget_chats  # numpy is slow to import

            forget_chats(chat_ids)

    def add(self, chat_id: str, parent: int | None, message: SavedMessage) -> SavedMessage:
        """Save a message and make it the leaf. Under a parent that has a child already, it starts a branch.

        An image is stored once, and needs its `data` only that time. Messages come back without it: see `image_data`.
        """
        now = time.time()
        message = structs.replace(message, content=well_formed(message.content), created=message.created or now)
        with self.transaction(write=True) as sql:
            chat = self.get(chat_id)
            row = (
                chat.id,
                parent,
                message.created,
                message.role,
                message.pinned,
                _details_json(message),
                message.content,
            )
            added = sql.execute(f"INSERT INTO messages VALUES (NULL, {_NUMBER}, ?, ?, ?, ?, ?, ?)", row).lastrowid
            sql.execute("UPDATE chats SET leaf = ?, updated = ? WHERE id = ?", (added, now, chat.id))
            message = structs.replace(message, id=added, parent=parent)
            _index(sql, message)
            _store_images(sql, message)
            if not chat.title and message.role == "user":
                self.rename(chat.id, title_for(message))
        return _without_image_data(message)

    def update(self, message: SavedMessage) -> None:
        """Save the new text and details of a message, unless it was deleted. Its place and its pin stay."""
        message = structs.replace(message, content=well_formed(message.content))
        with self.transaction(write=True) as sql:
            row = (_details_json(message), message.content, message.id)
            if sql.execute("UPDATE messages SET details = ?, content = ? WHERE id = ?", row).rowcount:
                _index(sql, message)
                _store_images(sql, message)

    def image_data(self, digest: str) -> bytes:
        """The start of a digest is enough."""
        query = "SELECT data FROM images WHERE digest BETWEEN ? AND ? LIMIT 2"
        if len(rows := self._rows(list[tuple[bytes]], query, digest, digest + "~")) != 1:
            raise _image_gone()
        return rows[0][0]

    def pin(self, message_id: int, pinned: bool = True) -> None:
        self._write("UPDATE messages SET pinned = ? WHERE id = ?", pinned, message_id)

    def messages(self, chat_id: str) -> list[SavedMessage]:
        """Those of every branch, oldest first."""
        return [
            structs.replace(
                self._decode(details, SavedMessage),
                id=message_id,
                parent=parent,
                created=created,
                pinned=bool(pinned),
                content=content,
            )
            for message_id, parent, created, pinned, details, content in self._rows(
                list[_MessageRow], f"{_MESSAGES} WHERE chat = {_NUMBER} ORDER BY id", chat_id
            )
        ]

    def branch(self, chat_id: str) -> list[SavedMessage]:
        """The current branch, from its first message to the leaf."""
        with self.transaction():
            chat = self.get(chat_id)
            messages = self.messages(chat.id)
        children = defaultdict(list)
        for message in messages:
            children[message.parent].append(message.id)
        path, wanted = [], chat.leaf
        for message in reversed(messages):
            if message.id == wanted:
                path.append(structs.replace(message, siblings=tuple(children[message.parent])))
                wanted = message.parent
        return path[::-1]

    def children(self, chat_id: str, parent: int | None) -> tuple[int, ...]:
        """Oldest first."""
        query = f"SELECT id FROM messages WHERE chat = {_NUMBER} AND id > ? AND parent IS ? ORDER BY id"
        return tuple(child for (child,) in self._rows(list[tuple[int]], query, chat_id, parent or 0, parent))

    def switch(self, chat_id: str, message_id: int) -> list[SavedMessage]:
        """Go to the newest branch through a message, and return it."""
        with self.transaction(write=True) as sql:
            below: set[int] = set()
            for child, parent in self._rows(
                list[tuple[int, int | None]],
                f"SELECT id, parent FROM messages WHERE chat = {_NUMBER} ORDER BY id",
                chat_id,
            ):
                if child == message_id or parent in below:
                    below.add(child)
            if below:
                sql.execute("UPDATE chats SET leaf = ? WHERE id = ?", (max(below), chat_id))
            return self.branch(chat_id)

    def search(self, query: str, limit: int = 50) -> list[Hit]:
        """One hit a chat: matching titles first, then the newest matching messages. Any text is a valid query."""
        query = well_formed(query)
        if not (expression := words.match_expression(query)):
            return []
        with self.transaction() as sql:
            titled = self._rows(
                list[_ChatRow],
                f"{_CHATS} WHERE number IN (SELECT rowid FROM title_words(?)) ORDER BY updated DESC LIMIT ?",
                expression,
                limit,
            )
            hits = {row[0]: Hit(self._chat(row), None, row[1]) for row in titled}
            for chat_id, message_id in _newest_matches(sql, expression, limit):
                if chat_id in hits or len(hits) < limit:
                    [(*_, details, content)] = self._rows(list[_MessageRow], f"{_MESSAGES} WHERE id = ?", message_id)
                    text = _searched_text(structs.replace(self._decode(details, SavedMessage), content=content))
                    hits[chat_id] = Hit(self.get(chat_id), message_id, words.snippet(text, query))
        return list(hits.values())

    def draft(self, chat_id: str = "") -> str:
        """Text that was typed and not sent. The id "" stands for a chat not yet started."""
        rows = self._rows(list[tuple[str]], "SELECT text FROM drafts WHERE chat_id = ?", chat_id)
        return rows[0][0] if rows else ""

    def drafts(self) -> list[str]:
        """Of every chat."""
        return [text for (text,) in self._rows(list[tuple[str]], "SELECT text FROM drafts")]

    def save_draft(self, chat_id: str, text: str) -> None:
        self._write("REPLACE INTO drafts VALUES (?, ?)", chat_id, well_formed(text))

    def prompts(self) -> list[str]:
        """The prompt history, oldest first, each prompt once."""
        return [text for (text,) in self._rows(list[tuple[str]], "SELECT text FROM prompts ORDER BY id")]

    def remember_prompt(self, text: str, chat_id: str = "") -> None:
        """Add to the prompt history. The entry is deleted with the chat."""
        text = well_formed(text)
        with self.transaction(write=True) as sql:
            sql.execute("DELETE FROM prompts WHERE text = ?", (text,))
            sql.execute("INSERT INTO prompts VALUES (NULL, ?, ?)", (chat_id, text))
            sql.execute(
                "DELETE FROM prompts WHERE id <= (SELECT id FROM prompts ORDER BY id DESC LIMIT 1 OFFSET ?)",
                (MAX_PROMPTS,),
            )

    def _rows(self, kind: type[list[T]], query: str, *values: object) -> list[T]:
        """SQLite does not notice damage that changes a value's type."""
        with self.transaction() as sql:
            rows = sql.execute(query, values).fetchall()
        try:
            return msgspec.convert(rows, kind)
        except msgspec.ValidationError as error:
            raise self._database.damaged(error) from None

    def _write(self, statement: str, *values: object) -> None:
        with self.transaction(write=True) as sql:
            sql.execute(statement, values)

    def _chat(self, row: _ChatRow) -> Chat:
        chat_id, title, created, updated, settings, leaf = row
        return Chat(chat_id, title, created, updated, self._decode(settings, Preset), leaf)

    def _decode(self, text: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(text, type=kind)
        except msgspec.DecodeError as error:
            raise self._database.damaged(error) from None


def _json(value: object) -> str:
    return encode_line(value).decode().rstrip()


def _details_json(message: SavedMessage) -> str:
    """The fields that have no column of their own."""
    message = _without_image_data(message)
    return _json(structs.replace(message, id=0, parent=None, created=0, pinned=False, content="", siblings=()))


def _without_image_data(message: SavedMessage) -> SavedMessage:
    return structs.replace(message, images=tuple(structs.replace(image, data=b"") for image in message.images))


def _store_images(sql: sqlite3.Connection, message: SavedMessage) -> None:
    """Make the message's images the ones that it holds on to. A trigger deletes an image that no message holds."""
    for image in message.images:
        if not sql.execute("SELECT 1 FROM images WHERE digest = ?", (image.digest,)).fetchone():
            if not image.data:
                raise _image_gone()
            sql.execute("INSERT INTO images VALUES (?, ?)", (image.digest, image.data))
        sql.execute("INSERT OR IGNORE INTO message_images VALUES (?, ?)", (message.id, image.digest))
    sql.execute(
        "DELETE FROM message_images WHERE message = ? AND digest NOT IN (SELECT value FROM json_each(?))",
        (message.id, _json([image.digest for image in message.images])),
    )


def _image_gone() -> StorageError:
    return StorageError("An image of this chat is no longer in the chat database.", "Attach it again in a new chat.")


def _searched_text(message: SavedMessage) -> str:
    """The content holds the names of text files, but not those of images."""
    return "\n".join([message.content, *(image.name for image in message.images)])


def _index(sql: sqlite3.Connection, message: SavedMessage) -> None:
    row = (message.id, words.indexed(_searched_text(message)))
    sql.execute("REPLACE INTO message_words (rowid, words) VALUES (?, ?)", row)


def _newest_matches(sql: sqlite3.Connection, expression: str, limit: int) -> list[tuple[str, int]]:
    """The id of each chat with a match, and of its newest matching message. A common word ends the walk early."""
    newest: dict[int, int] = {}
    walk = "SELECT chat, id FROM message_words(?) AS found JOIN messages ON id = found.rowid ORDER BY found.rowid DESC"
    with closing(sql.execute(walk, (expression,))) as matches:
        for number, message_id in matches:
            if number not in newest:
                newest[number] = message_id
                if len(newest) == limit:
                    break
    named = "SELECT id, ? FROM chats WHERE number = ?"
    return [row for number, message_id in newest.items() for row in sql.execute(named, (message_id, number))]
