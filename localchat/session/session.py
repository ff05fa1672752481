"""One open chat: its branch, its settings and its model."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from msgspec import structs

from localchat.chats.records import Chat, SavedMessage, chat_settings, conversation
from localchat.chats.store import ChatNotFoundError, ChatStore
from localchat.config import Preset, Settings
from localchat.index.names import chosen
from localchat.messages import Image, LoadOptions, ModelSpec, Notice, Request
from localchat.session.settings import layered
from localchat.session.state import SessionState

if TYPE_CHECKING:
    from localchat.tools.toolbox import Toolbox


def _resolve(name: str | None) -> ModelSpec:
    from localchat.models.resolve import resolve  # `models` is imported late, so that the chat app opens sooner

    return resolve(name)


class Session:
    """Its methods may be called from any thread. Those that touch the store or look for a model block."""

    def __init__(
        self,
        store: ChatStore | None,
        defaults: Settings,
        saved_settings: Preset,
        chat: Chat | None = None,
        overrides: Preset | None = None,
        resolve: Callable[[str | None], ModelSpec] = _resolve,
    ) -> None:
        """With no store, nothing is saved. `overrides` are never saved. `resolve` finds a model by its name."""
        self.store = store
        self._image_store = store  # after `stop_saving`, it still holds the images of what was saved
        # What may run without asking. It is never saved, so no file can grant it.
        self.allow: tuple[str, ...] = ()  # patterns
        self.always: set[tuple[str, str]] = set()  # servers and their tools
        branch = store.branch(chat.id) if store and chat else []
        asked = next((message for message in reversed(branch) if message.role == "user"), SavedMessage("user"))
        self.state = SessionState(saved_settings, chat, branch, indexes=asked.indexes, tools=asked.tools)
        self._defaults, self._overrides, self._resolve = defaults, overrides or Preset(), resolve
        self._told: set[str] = set()
        self._lock = threading.RLock()  # held briefly, around a change of `state`
        self._editing = threading.Lock()  # held from a change in the store until `state` has it

    @cached_property
    def toolbox(self) -> "Toolbox":
        """A front that turns tools on closes it. It may set one that several sessions share."""
        from localchat.tools.toolbox import Toolbox

        return Toolbox()

    def update(self, **changes: Any) -> None:
        with self._lock:
            self.state = structs.replace(self.state, **changes)

    @property
    def settings(self) -> Settings:
        return layered(self._defaults, self.state.saved_settings, self._overrides)

    def configure(self, saved_settings: Preset) -> None:
        if self.store and self.state.chat:
            self.store.configure(self.state.chat_id, saved_settings)
        with self._lock:
            before = self.settings
            self.update(saved_settings=chat_settings(saved_settings))
            if before.model != self.settings.model:
                self._told.clear()
            if (before.model, before.load_options()) != (self.settings.model, self.settings.load_options()):
                self.forget_model()

    def use_indexes(self, names: Iterable[str]) -> None:
        """For the questions to come. Raises a UsageError for a name that is no index's."""
        self.update(indexes=chosen(names))

    def use_tools(self, names: Iterable[str]) -> None:
        """For the questions to come. A server that is turned off loses what it was allowed."""
        self.update(tools=(names := tuple(dict.fromkeys(names))))
        self.always -= {tool for tool in self.always if tool[0] not in names}

    def forget_model(self) -> None:
        self.update(model=None, engine=None, window=0, error=None)

    def find_model(self) -> tuple[ModelSpec, LoadOptions]:
        from localchat.models.drafts import options_for
        from localchat.models.recall import recall_model

        recall_model(self.settings)  # a wrong setting is refused before the question is saved
        while (model := self.state.model) is None:
            name = self.settings.model
            found = self._resolve(name)
            with self._lock:
                if name == self.settings.model:  # else the user has chosen another meanwhile
                    self.update(model=found, saved_settings=structs.replace(self.state.saved_settings, model=found.id))
        return model, options_for(model, self.settings)

    def request(self, messages: list[SavedMessage]) -> Request:
        """Only the KV cache of a saved chat may go to disk."""
        from localchat.models.recall import usable_recall_model

        settings, chat = self.settings, self.state.chat
        saved = settings.saved_chat(chat.id, chat.created) if chat else None
        request = settings.request(conversation(messages, settings.system))
        return structs.replace(
            request, chat=saved, stop_loops=settings.stop_loops, recall_model=usable_recall_model(settings)
        )

    def image_data(self, image: Image) -> bytes:
        """Of an image on the branch. Raises a StorageError if it is gone."""
        return self._image_store.image_data(image.digest) if self._image_store and not image.data else image.data

    def is_news(self, notice: Notice) -> bool:
        """One that comes with every call, or to each call that waits for the same load, is shown once a model."""
        with self._lock:
            known = notice.text in self._told
            if notice.once or self.state.engine is None:
                self._told.add(notice.text)
        return not known

    def stop_saving(self) -> None:
        """The chat goes on in memory, and what was saved of it stays as it is."""
        self.store = None
        self.update(chat=None)

    def add_question(self, question: SavedMessage, replaces: SavedMessage | None) -> None:
        """At the end of the chat, or as a new branch beside the question that it replaces."""
        if (store := self.store) is None:
            self.update(branch=[*self._before(replaces), question])
            return
        with self._editing:
            with store.transaction(write=True):
                chat = self.state.chat or store.create()
                store.configure(chat.id, self.state.saved_settings)
                before = [message for message in self._before(replaces) if message.id]
                before = before if replaces else _with_newer_turns(store, chat.id, before)
                last = before[-1].id if before else None
                saved = store.add(chat.id, replaces.parent if replaces else last, question)
                chat, branch = _read(store, chat.id, before, saved if saved.parent == last else None)
            self.update(chat=chat, branch=branch)

    def _before(self, replaced: SavedMessage | None) -> list[SavedMessage]:
        return list(takewhile(lambda message: not replaced or message.id != replaced.id, self.state.branch))

    def add_reply(self, reply: SavedMessage | None) -> None:
        """The one that was streaming, as the recorder has saved it."""
        with self._editing:
            chat, before = self.state.chat, self.state.branch
            branch = [*before, reply] if reply else before
            if self.store and chat:
                with suppress(ChatNotFoundError):  # another program has deleted it, which the next question reports
                    chat, branch = _read(self.store, chat.id, before, reply)
            self.update(chat=chat, branch=branch, streaming=None)

    def add_result(self, result: SavedMessage) -> None:
        """Of a tool call of the last reply."""
        if self.store and self.state.chat:
            result = self.store.add(self.state.chat_id, self.state.branch[-1].id, result)
        self.add_reply(result)

    def switch_branch(self, message_id: int) -> None:
        assert self.store
        with self._editing:
            branch = self.store.switch(self.state.chat_id, message_id)
            self.update(chat=self.store.get(self.state.chat_id), branch=branch)

    def pin(self, question: SavedMessage, pinned: bool) -> None:
        assert self.store
        with self._editing:
            self.store.pin(question.id, pinned)
            self.update(chat=self.store.get(self.state.chat_id), branch=self.store.branch(self.state.chat_id))


def _with_newer_turns(store: ChatStore, chat_id: str, branch: list[SavedMessage]) -> list[SavedMessage]:
    """The branch, and any turns that another program has finished after it since it was read."""
    last = branch[-1].id if branch else None
    if store.get(chat_id).leaf == last:
        return branch
    newest = store.branch(chat_id)
    while len(newest) > len(branch) and not _ends_a_turn(newest[-1]):
        newest.pop()
    return newest if len(newest) > len(branch) and newest[len(branch)].parent == last else branch


def _ends_a_turn(message: SavedMessage) -> bool:
    return message.role == "assistant" and message.status != "partial" and not message.tool_calls


def _read(
    store: ChatStore, chat_id: str, before: list[SavedMessage], added: SavedMessage | None
) -> tuple[Chat, list[SavedMessage]]:
    """A long chat is slow to read, so its branch is read again only if it does not end in `added`."""
    with store.transaction():
        chat = store.get(chat_id)
        if added and chat.leaf == added.id:
            return chat, [*before, structs.replace(added, siblings=store.children(chat_id, added.parent))]
        return chat, store.branch(chat_id)
