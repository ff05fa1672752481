"""Opens conversations, and knows the settings that they start from."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from localchat.chats.records import Chat, chat_settings
from localchat.chats.store import ChatStore
from localchat.config import Settings
from localchat.tui.conversation import Conversation


class Library:
    def __init__(self, store: ChatStore, defaults: Settings, flags: Mapping[str, Any]) -> None:
        self.store = store
        self.defaults = defaults
        self.replying: set[Conversation] = set()  # a reply goes on when the user looks at another chat
        self._flags = {name: value for name, value in flags.items() if value is not None}

    def first(self, chat: Chat | None) -> Conversation:
        """The one that the command line named, to which its model applies too."""
        return self.new() if chat is None else self._load(chat, self._flags)

    def new(self) -> Conversation:
        own = structs.replace(chat_settings(self.defaults), device=None, threads=None)  # they belong to the machine
        return Conversation(self.store, self.defaults, own)

    def open(self, chat_id: str) -> Conversation:
        """This blocks."""
        running = next((each for each in tuple(self.replying) if each.id == chat_id), None)
        flags = {name: value for name, value in self._flags.items() if name != "model"}
        return running or self._load(self.store.get(chat_id), flags)

    def _load(self, chat: Chat, flags: Mapping[str, Any]) -> Conversation:
        beaten = {name: value for name, value in flags.items() if getattr(chat.settings, name) is not None}
        conversation = Conversation(self.store, self.defaults, structs.replace(chat.settings, **beaten))
        conversation.chat, conversation.branch = chat, self.store.branch(chat.id)
        return conversation
