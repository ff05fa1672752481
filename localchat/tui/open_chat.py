"""Runs a session from the event loop, and keeps what the user has typed for it. It knows no widget."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from localchat.chats.store import ChatStore
from localchat.errors import StorageError
from localchat.messages import Context, Done, Event, Notice, Progress, Ready, Reasoning, Text, ToolCall, ToolCallText
from localchat.progress import ProgressRate
from localchat.session.call_events import ApprovalWanted, CallEnded, CallStarted
from localchat.session.calls import WarmUp
from localchat.session.session import Session
from localchat.session.state import SessionState
from localchat.session.turn import Accepted, Intent, Send, Turn, TurnEvent
from localchat.text import tool_label
from localchat.threads import in_thread
from localchat.tui.relay import relay

Listener = Callable[["OpenChat", Sequence[TurnEvent]], None]  # is told of every change, and of the events behind it


class OpenChat:
    def __init__(self, session: Session, store: ChatStore, listener: Listener) -> None:
        self.session = session
        self.queued: list[str] = []  # sent by the user, and not yet saved
        self.draft: str | None = None  # typed, and not yet sent; None until the saved one is read
        self.attached = ""  # the text of the draft's files, with which the next message will start
        self.progress: ProgressRate | None = None  # of loading the model, or of processing the prompt
        self.activity = ""  # the tool call that is being written or run
        self.embedded: float | None = None  # the share of its texts and indexes, while the service embeds them
        self.lost_text = False  # to fit its latest prompt
        self.task: asyncio.Task[object] | None = None  # that runs its turns
        self._store, self._listener = store, listener
        self._turn: Turn | None = None
        self._approval: ApprovalWanted | None = None
        self._warm_up: WarmUp | None = None
        self._draft_id = session.state.chat_id  # the draft moves when a new chat gets its id
        self._saving = asyncio.Lock()  # or a slow save could bring back, as a draft, what has been sent

    @property
    def state(self) -> SessionState:
        return self.session.state

    @property
    def busy(self) -> bool:
        return self.task is not None

    async def warm_up(self) -> None:
        self._warm_up = call = WarmUp(self.session)
        if self.busy:
            call.skip_prefill()

        def show(events: list[Event]) -> None:
            self._show([event for event in events if isinstance(event, Notice) or not self.state.streaming])

        try:
            await relay(lambda report: call.run(self.attached, report), show)
        finally:
            call.cancel()
            if not self.busy:
                self.progress = None
            self._listener(self, ())

    async def run(self, first: Intent) -> None:
        """This turn, and then one for each queued message, for as long as they finish."""
        self.task = asyncio.current_task()
        try:
            finished = await self._run(first)
            while finished and self.queued:
                finished = await self._run(Send(self.queued[0]))
        finally:
            self.task = None

    async def _run(self, intent: Intent) -> bool:
        self._turn = turn = Turn(self.session)
        if self._warm_up:
            self._warm_up.skip_prefill()
        self._listener(self, ())
        try:
            return await relay(lambda report: turn.run(intent, report), self._show) and not turn.cancelled
        finally:
            turn.cancel()
            self.progress, self.activity, self._approval = None, "", None

    @property
    def waits_unseen(self) -> bool:
        return self._approval is not None

    def take_approval(self) -> ApprovalWanted | None:
        """The call that waits for the user's word, once."""
        call, self._approval = self._approval, None
        return call

    def stop(self) -> None:
        if self._turn:
            self._turn.cancel()

    def _show(self, events: Sequence[TurnEvent]) -> None:
        for event in events:
            match event:
                case Progress():
                    self.progress = self.progress or ProgressRate(event)
                    self.progress.update(event)
                case Context():
                    self.lost_text = event.lost_text
                case Accepted():
                    del self.queued[0]
                    self.progress = None
                case Ready() | Text() | Reasoning() | Done():
                    self.progress = None
                case ToolCallText(text):
                    self.progress, self.activity = None, self.activity + text
                case ApprovalWanted():
                    self._approval = event
                case CallStarted(server, name):
                    self.activity = f"running {tool_label(server, name)}…"
                case ToolCall() | CallEnded():
                    self.activity = ""
        self._listener(self, events)

    async def load_draft(self) -> str:
        if self.draft is None:
            self.draft = await in_thread(self._store.draft, self._draft_id)
        return self.draft

    async def save_draft(self) -> None:
        """With the queued messages, as they are not sent yet either."""
        async with self._saving:
            if self.draft is None:
                return
            with suppress(StorageError):  # sending reports it
                if (chat_id := self.state.chat_id) != self._draft_id:
                    await in_thread(self._store.save_draft, self._draft_id, "")
                    self._draft_id = chat_id
                await in_thread(self._store.save_draft, chat_id, paragraphs(*self.queued, self.draft))


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
