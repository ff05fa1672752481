"""Saves imported chats, so that a second import adds nothing and no import replaces anything."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec import structs

from localchat.chats.export import ExportedChat, exported
from localchat.chats.importing.tree import ForeignChat
from localchat.chats.records import Chat, SavedMessage, new_id
from localchat.chats.store import ChatNotFoundError, ChatStore
from localchat.text import plural

_BATCH = 100


class Imported(NamedTuple):
    chat: Chat
    new: bool
    added_messages: int


def save_chats(
    store: ChatStore, chats: list[ExportedChat], on_progress: Callable[[int], None] = lambda done: None
) -> list[Imported]:
    """Other apps' chats are saved in batches, so that a large export does not lock out a chat that is replying.

    If that is cut short, a second import adds the rest. Other formats would then be doubled, so they are all or none.
    """
    size = _BATCH if all(isinstance(chat, ForeignChat) for chat in chats) else len(chats)
    saved = []
    for start in range(0, len(chats), size):
        with store.transaction(write=True):
            for chat in chats[start : start + size]:
                saved.append(_save(store, chat))
                on_progress(len(saved))
    return saved


def summary(saved: list[Imported]) -> str:
    new = sum(imported.new for imported in saved)
    grown = [imported.added_messages for imported in saved if imported.added_messages and not imported.new]
    clauses = [f"Imported {plural(new, 'chat')}"]
    if grown:
        clauses.append(f"added {plural(sum(grown), 'message')} to {plural(len(grown), 'saved chat')}")
    if skipped := len(saved) - new - len(grown):
        clauses.append(f"skipped {skipped:,} already saved")
    return "; ".join(clauses) + "."


def _save(store: ChatStore, chat: ExportedChat) -> Imported:
    try:
        present = store.get(chat.id)
    except ChatNotFoundError:
        return Imported(store.restore(chat, chat.messages), True, len(chat.messages))
    if isinstance(chat, ForeignChat):
        return _merge(store, present, chat)
    if _contents(exported(store, present)) == _contents(chat):
        return Imported(present, False, 0)
    return Imported(store.restore(structs.replace(chat, id=new_id()), chat.messages), True, len(chat.messages))


def _merge(store: ChatStore, present: Chat, chat: ForeignChat) -> Imported:
    """Adds the messages that the saved chat lacks. One that was changed in the other app becomes a branch."""
    # Two retries may have given the same reply, so each saved message stands for one of the export's.
    unmatched: dict[tuple[object, ...], deque[int]] = defaultdict(deque)
    for message in store.messages(present.id):
        unmatched[_identity(message.parent, message)].append(message.id)
    ids: dict[int | None, int | None] = {None: None}
    added = 0
    for message in chat.messages:
        parent = ids[message.parent]
        if same := unmatched.get(_identity(parent, message)):
            ids[message.id] = same.popleft()
        else:
            ids[message.id] = store.add(present.id, parent, message).id
            added += 1
    if added:
        # A branch that the export lacks is the user's own, unless it is from before the export's last change.
        stays = present.leaf not in ids.values() and present.updated > chat.updated
        leaf = present.leaf if stays else ids[chat.leaf]
        store.set_leaf(present.id, leaf, max(present.updated, chat.updated))
    return Imported(store.get(present.id), False, added)


def _identity(parent: int | None, message: SavedMessage) -> tuple[object, ...]:
    return parent, message.role, message.content, message.reasoning, *_digests(message)


def _contents(chat: ExportedChat) -> list[tuple[str, ...]]:
    return [(message.role, message.content, *_digests(message)) for message in chat.messages]


def _digests(message: SavedMessage) -> list[str]:
    return [image.digest for image in message.images]
