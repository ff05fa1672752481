"""One open chat: its branch, its settings, its model and the reply in progress. It knows no widget."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec import structs

from localchat import client
from localchat.chats.recorder import ReplyRecorder
from localchat.chats.records import Chat, SavedMessage, Stats, chat_settings, conversation
from localchat.chats.store import ChatStore
from localchat.config import Preset, Settings
from localchat.errors import LocalchatError
from localchat.messages import (
    Context,
    Done,
    EngineInfo,
    Event,
    LoadOptions,
    ModelSpec,
    Notice,
    Progress,
    Ready,
    Reasoning,
    Request,
    Text,
)
from localchat.threads import in_thread
from localchat.tui.pace import ProgressRate
from localchat.tui.relay import relay

_CUT_IS_NEAR = 0.6  # of the window; no chat is cut below this


class Conversation:
    def __init__(self, store: ChatStore, defaults: Settings, own: Preset) -> None:
        self._store, self._defaults = store, defaults
        self.own = own  # what the chat saves; `settings` fills its gaps
        self.chat: Chat | None = None  # until its first message
        self.branch: list[SavedMessage] = []  # replaced, never changed in place
        self.live: SavedMessage | None = None  # the reply that is streaming, which follows `branch`
        self.waiting: list[str] = []  # sent by the user, and not yet saved
        self.draft: str | None = None  # typed, and not yet sent; None until the saved one is read
        self.turns: asyncio.Task[object] | None = None  # the task that works through them
        self.stopped = False
        self.model: ModelSpec | None = None
        self.engine: EngineInfo | None = None  # once the model has proved to work
        self.window = 0
        self.pace: ProgressRate | None = None  # of loading, or of reading the prompt
        self.problem: LocalchatError | None = None
        self.on_change: Callable[[], object] = lambda: None
        self.on_notice: Callable[[str], object] = lambda _: None
        self._stream: client.Stream | None = None  # of the reply, or of reading ahead

    @property
    def id(self) -> str:
        return self.chat.id if self.chat else ""

    @property
    def busy(self) -> bool:
        return self.turns is not None

    @property
    def settings(self) -> Settings:
        return self._defaults.updated(**structs.asdict(self.own))

    @property
    def stats(self) -> Stats | None:
        """Of the latest reply that has any."""
        messages = (self.live, *reversed(self.branch))
        return next((message.stats for message in messages if message and message.stats), None)

    @property
    def fill(self) -> tuple[int, int]:
        """Tokens in the window, and its size."""
        if (stats := self.stats) is None:
            return 0, self.window
        window = self.window or stats.fit.window
        return min(stats.fit.prompt_tokens + (stats.usage.completion_tokens if stats.usage else 0), window), window

    @property
    def near_a_cut(self) -> bool:
        used, window = self.fill
        return used > window * _CUT_IS_NEAR or bool(self.stats and self.stats.dropped_ranges)

    async def configure(self, own: Preset) -> None:
        own = chat_settings(own)
        if self.chat:
            await in_thread(self._store.configure, self.id, own)
        before, self.own = self.settings, own
        if (before.model, before.load_options()) != (self.settings.model, self.settings.load_options()):
            self.forget_model()
        self.on_change()

    def forget_model(self) -> None:
        self.model, self.engine, self.window, self.problem = None, None, 0, None

    async def reload(self) -> None:
        self.chat, self.branch = await in_thread(self._read, self.id)
        self.on_change()

    def _read(self, chat_id: str) -> tuple[Chat, list[SavedMessage]]:
        return self._store.get(chat_id), self._store.branch(chat_id)

    async def find_model(self) -> ModelSpec:
        while self.model is None:
            name = self.settings.model
            found = await in_thread(_resolve, name)
            if name == self.settings.model:  # else the user has chosen another meanwhile
                self.model, self.own = found, structs.replace(self.own, model=found.id)
        return self.model

    async def warm_up(self, attached: str = "") -> None:
        """Load the model, and have it read the chat and the `attached` text that the next message will start with."""
        try:
            model = await self.find_model()
            if self.engine is None:
                self.problem = None
                self.on_change()
                await self._follow(client.load(model, self._load_options(model)))
        except LocalchatError as error:
            self.problem = error
        else:
            # Nothing goes to another machine before the user sends it.
            if model.backend != "remote" and not self.busy and (self.branch or attached):
                typed = [SavedMessage("user", attached)] if attached else []
                request = structs.replace(self._request([*self.branch, *typed]), prefill_only=True)
                with suppress(LocalchatError):  # the question itself will meet it, if it lasts
                    await self._follow(self._generate(model, request))
        finally:
            if not self.busy:
                self.pace = None
            self.on_change()

    async def add(self, question: SavedMessage, typed: str, instead_of: SavedMessage | None = None) -> None:
        """Save a question at the end of the branch, or as a new branch beside another."""
        last_saved = next((message.id for message in reversed(self.branch) if message.id), None)
        parent = instead_of.parent if instead_of else last_saved

        def save() -> tuple[Chat, list[SavedMessage]]:
            with self._store.transaction(write=True):
                chat = self.chat or self._store.create()
                self._store.configure(chat.id, self.own)
                self._store.add(chat.id, parent, question)
                self._store.remember_prompt(typed, chat.id)
                self._store.save_draft(self.id, "")
                return self._read(chat.id)

        self.chat, self.branch = await in_thread(save)

    async def answer(self, at: int) -> bool:
        """Stream a new reply to the message at an index. Says whether it finished."""
        model = await self.find_model()
        if self.stopped:
            return False
        self.branch, self.live, self.problem = self.branch[: at + 1], SavedMessage("assistant", status="partial"), None
        self.pace = None
        self.on_change()
        recorder = ReplyRecorder(self._store, self.id, self.branch[at].id)
        try:
            await self._follow(self._generate(model, self._request(self.branch)), recorder.feed)
        except LocalchatError as error:
            self.problem = error
        try:
            await in_thread(recorder.close, str(self.problem or ""))
            self.chat, self.branch = await in_thread(self._read, self.id)
        except LocalchatError as error:
            self.problem = error
            self.branch = [*self.branch, self.live]  # it stays on the screen, to be copied
        self.live = self.pace = None
        if not self.problem:
            in_thread(make_default, model)
        return not (self.problem or self.stopped)

    def stop(self) -> None:
        self.stopped = True
        if self._stream:
            self._stream.close()

    def _request(self, messages: list[SavedMessage]) -> Request:
        settings = self.settings
        saved = settings.saved_chat(self.chat.id, self.chat.created) if self.chat else None
        return structs.replace(settings.request(conversation(messages, settings.system)), chat=saved)

    def _load_options(self, model: ModelSpec) -> LoadOptions:
        from localchat.models.drafts import options_for

        return options_for(model, self.settings)

    def _generate(self, model: ModelSpec, request: Request) -> client.Stream:
        if self._stream:
            self._stream.close()
        self._stream = client.generate(model, self._load_options(model), request)
        return self._stream

    async def _follow(self, stream: client.Stream, record: Callable[[Event], None] | None = None) -> None:
        """`record` is given a reply's events on the stream's own thread, so saving never waits for the screen."""
        model = self.model

        def read(report: Callable[[Event], None]) -> None:
            for event in stream:
                if record:
                    record(event)
                report(event)

        def show(events: list[Event]) -> None:
            for event in events:
                if record:
                    self._extend_reply(event)
                if model is self.model and (record or not self.live or isinstance(event, Ready | Notice)):
                    self._note(event)
            self.on_change()

        with stream:
            await relay(read, show)

    def _note(self, event: Event) -> None:
        match event:
            case Progress():
                self.pace = self.pace or ProgressRate(event)
                self.pace.note(event)
            case Notice(text):
                self.on_notice(text)
            case Ready(engine, window) | Done(engine=engine, context=Context(window)):
                self.engine, self.window, self.pace = engine, window, None
            case Text() | Reasoning():
                self.pace = None

    def _extend_reply(self, event: Event) -> None:
        assert self.live
        match event:
            case Text(text):
                self.live = structs.replace(self.live, content=self.live.content + text)
            case Reasoning(text):
                self.live = structs.replace(self.live, reasoning=self.live.reasoning + text)
            case Context():
                self.live = structs.replace(self.live, stats=Stats.of(event))


def make_default(model: ModelSpec) -> None:
    from localchat.models.resolve import remember  # after the first frame

    remember(model)


def _resolve(name: str | None) -> ModelSpec:
    from localchat.models.resolve import resolve  # after the first frame

    return resolve(name)
