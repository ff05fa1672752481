"""The chats that are open: the one on the screen, and any that are still replying."""

from collections.abc import Mapping
from typing import Any

from localchat.chats.records import Chat
from localchat.chats.store import ChatStore
from localchat.config import Preset, Settings
from localchat.session.session import Session
from localchat.session.settings import for_new_chat, with_flags
from localchat.threads import in_thread
from localchat.tui.open_chat import Listener, OpenChat
from localchat.tui.tasks import Tasks


class Workspace:
    def __init__(
        self,
        store: ChatStore,
        defaults: Settings,
        flags: Mapping[str, Any],
        chat: Chat | None,
        tasks: Tasks,
        listener: Listener,
    ) -> None:
        """`flags` are in `defaults` already. They are given again because they also beat what a chat has saved."""
        self.store, self.defaults = store, defaults
        self.replying: set[OpenChat] = set()  # a reply goes on when the user looks at another chat
        self._tasks, self._listener = tasks, listener
        self._flags = {name: value for name, value in flags.items() if value is not None}
        self.current = self._open(with_flags(chat.settings, self._flags), chat) if chat else self.new()
        self._flags.pop("model", None)  # it is for the chat that the command line named

    def new(self) -> OpenChat:
        return self._open(for_new_chat(self.defaults), None)

    async def get(self, chat_id: str) -> OpenChat:
        def load() -> OpenChat:
            chat = self.store.get(chat_id)
            return self._open(with_flags(chat.settings, self._flags), chat)

        return self.replying_in(chat_id) or await in_thread(load)

    def replying_in(self, chat_id: str) -> OpenChat | None:
        return next((chat for chat in self.replying if chat.state.chat_id == chat_id), None)

    def _open(self, saved_settings: Preset, chat: Chat | None) -> OpenChat:
        return OpenChat(Session(self.store, self.defaults, saved_settings, chat), self.store, self._listener)

    def warm_up(self) -> None:
        self._tasks.spawn(self.current.warm_up(), replacing="warm-up")

    def changed(self) -> None:
        self._listener(self.current, ())
