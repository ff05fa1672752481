"""The chats that are open: the one on the screen, and any that are still replying."""

import asyncio
from collections.abc import Mapping
from typing import Any

from localchat.chats.records import Chat
from localchat.chats.store import ChatStore
from localchat.config import Preset, Settings
from localchat.session.session import Session
from localchat.session.settings import for_new_chat, with_flags
from localchat.threads import in_thread
from localchat.tools.toolbox import Toolbox
from localchat.tui.embedding import embedded_share
from localchat.tui.open_chat import Listener, OpenChat
from localchat.tui.tasks import Tasks

_POLL_SECONDS = 1.0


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
        self.toolbox = Toolbox()  # its servers serve every chat
        self._always: dict[str, set[tuple[str, str]]] = {}  # by chat, for when it is opened again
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
        session = Session(self.store, self.defaults, saved_settings, chat)
        session.toolbox = self.toolbox
        session.always = self._always.get(session.state.chat_id, session.always)
        return OpenChat(session, self.store, self._listener)

    def keep_permissions(self, chat: OpenChat) -> None:
        """Until the app closes."""
        if chat.state.chat:
            self._always[chat.state.chat_id] = chat.session.always

    def warm_up(self) -> None:
        self._tasks.spawn(self._warm_up(self.current), replacing="warm-up")

    async def _warm_up(self, chat: OpenChat) -> None:
        await chat.warm_up()
        self.follow_embedding(chat)

    def follow_embedding(self, chat: OpenChat) -> None:
        """After a reply or a warm-up. Only a cut or an index gives the service anything to embed."""
        if chat is self.current and (chat.lost_text or chat.state.indexes):
            self._tasks.spawn(self._follow_embedding(chat), replacing="embedding")

    async def _follow_embedding(self, chat: OpenChat) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)  # first, as the job may start a moment after the reply ends
            chat.embedded = await in_thread(embedded_share, chat.state) if chat is self.current else None
            self.changed()
            if chat.embedded is None:
                return

    def changed(self) -> None:
        self._listener(self.current, ())
