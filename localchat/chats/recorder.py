"""Saves a reply as it streams."""

import threading
from contextlib import suppress
from typing import Self

from msgspec import structs

from localchat.chats.records import SavedMessage, Stats, Status
from localchat.chats.store import ChatStore
from localchat.errors import LocalchatError
from localchat.messages import Context, Done, Event, Failure, Reasoning, Text, ToolCall

SAVE_SECONDS = 0.5


class ReplyRecorder:
    """Feed it a reply's events, then close it. It saves from a thread of its own, so `feed` never waits for the
    disk, and text is saved even if the stream then stalls. A reply that ends before it says anything is not saved.
    """

    def __init__(self, store: ChatStore, chat_id: str, question_id: int) -> None:
        self._store = store
        self._chat_id = chat_id
        self._question_id = question_id
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[ToolCall] = []
        self._stats: Stats | None = None
        self._status: Status = "partial"
        self._error = ""
        self._saved: SavedMessage | None = None
        self._written: SavedMessage | None = None
        self._closed = threading.Event()
        self._saver = threading.Thread(target=self._keep_saving, name="reply-recorder", daemon=True)
        self._saver.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.close(str(error) if isinstance(error, LocalchatError) else "")

    def feed(self, event: Event) -> None:
        match event:
            case Text(text):
                self._text.append(text)
            case Reasoning(text):
                self._reasoning.append(text)
            case ToolCall():
                self._calls.append(event)
            case Context():
                self._stats = Stats.of(event)
            case Done(finish_reason, usage, timings, engine, context):
                self._stats = structs.replace(
                    Stats.of(context), finish_reason=finish_reason, usage=usage, timings=timings, engine=engine
                )
                self._status = "done"
            case Failure():
                self._error = event.message

    def close(self, error: str = "") -> SavedMessage | None:
        """Save the reply as finished, failed or stopped, and return it. A second call changes nothing."""
        self._closed.set()
        self._saver.join()
        if self._status == "partial":
            self._error = error or self._error
            self._status = "failed" if self._error else "stopped"
        self._save()
        return self._saved

    def _keep_saving(self) -> None:
        while not self._closed.wait(SAVE_SECONDS):
            with suppress(LocalchatError):  # the next save may work, and `close` reports it if the last does not
                self._save()

    def _save(self) -> None:
        reply = SavedMessage(
            "assistant",
            status=self._status,  # read first, so that "done" is never saved with less than the whole text
            content="".join(self._text),
            reasoning="".join(self._reasoning),
            tool_calls=tuple(self._calls),
            error=self._error,
            stats=self._stats,
        )
        if reply == self._written or not (
            reply.content or reply.reasoning or reply.tool_calls or reply.status == "done"
        ):
            return
        if self._saved is None:
            self._saved = self._store.add(self._chat_id, self._question_id, reply)
        else:
            self._saved = structs.replace(
                reply, id=self._saved.id, parent=self._saved.parent, created=self._saved.created
            )
            self._store.update(self._saved)
        self._written = reply
