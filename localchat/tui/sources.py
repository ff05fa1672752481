"""A reply's sources, as the app names them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from localchat.chats.records import Chat, SavedMessage
from localchat.chats.store import ChatNotFoundError, ChatStore
from localchat.messages import Source
from localchat.text import short_name

Titles = Mapping[str, str | None]  # by a chat's id. None for one that has been deleted


class Citation(NamedTuple):
    name: str
    location: str
    text: str  # "" for another chat, of which a reply keeps no copy

    @property
    def label(self) -> str:
        return " · ".join(filter(None, (self.name, self.location)))


def sources_of(message: SavedMessage) -> tuple[Source, ...]:
    return message.stats.fit.sources if message.stats else ()


def cite(source: Source, titles: Titles) -> Citation:
    if not source.chat_id:
        return Citation(short_name(source.name) or "this chat", source.location, source.text)
    title = titles.get(source.chat_id, "")  # blank until it has been looked up
    return Citation("a deleted chat" if title is None else title, source.location, "")


def find_chat(store: ChatStore, chat_id: str) -> Chat | None:
    try:
        return store.get(chat_id)
    except ChatNotFoundError:
        return None


def read_titles(store: ChatStore, messages: Iterable[SavedMessage]) -> Titles:
    """Of the other chats that these messages have as sources. This blocks."""
    ids = {source.chat_id for message in messages for source in sources_of(message) if source.chat_id}
    chats = {chat_id: find_chat(store, chat_id) for chat_id in ids}
    return {chat_id: (chat.title or "Untitled") if chat else None for chat_id, chat in chats.items()}


def citations(message: SavedMessage, titles: Titles) -> tuple[Citation, ...]:
    return tuple(cite(source, titles) for source in sources_of(message))
