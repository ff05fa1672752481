"""A job whose rows go to a model. It tells a row that failed from an engine that is down."""

import threading
import time
from abc import abstractmethod
from typing import NamedTuple

from msgspec import structs

from localchat.client import Stream
from localchat.config import Settings
from localchat.engine.protocol import Generate, Work
from localchat.errors import ContextLengthError, EngineError, InputError, LocalchatError, UsageError
from localchat.jobs.rows import Json, Row
from localchat.jobs.runner import Job, JobAborted, Outcome
from localchat.messages import Done, Event, Message, ModelSpec, Notice, Progress, Ready, Report, Request, Sampling, Text
from localchat.models.drafts import options_for
from localchat.server.rpc import Run, connect

_HEALTH_CHECK = Request((Message("user", "Hi"),), max_tokens=1, origin="batch")
_ROW_ERRORS = (UsageError, InputError, ContextLengthError)
REPLY_SETTINGS = (*Sampling.__struct_fields__, "system", "max_tokens", "think", "think_budget", "truncation")


class RowReply(NamedTuple):
    text: str
    done: Done


class ModelJob(Job):
    def __init__(self, command: str, model: ModelSpec, settings: Settings, workers: int, report: Report) -> None:
        self.model, self.user_settings, self.workers = model, settings, workers
        self.settings = {"command": command, **identity(model)}
        self.settings |= {name: getattr(settings, name) for name in REPLY_SETTINGS}
        self._options, self._report = options_for(model, settings), report
        self._ready: Ready | None = None
        self._notified: set[str] = set()
        self._streams: set[Stream] = set()
        self._aborted: JobAborted | None = None
        self._recovering, self._notifying = threading.Lock(), threading.Lock()
        self._healthy_at = 0.0

    @abstractmethod
    def answer(self, row: Row) -> Json: ...

    @property
    def ready(self) -> Ready:
        """Loads the model, or checks a remote, the first time."""
        if self._ready is None:
            for event in Stream(Run(self.model, self._options, None)):
                if isinstance(event, Ready):
                    self._ready = event
                elif isinstance(event, Notice):
                    self.notify_once(event.text)
                elif isinstance(event, Progress):
                    self._report(event)
        assert self._ready
        return self._ready

    def start(self, idle: bool = False) -> Json:
        if idle and not self.user_settings.window:
            return {}
        return {"window": self.ready.window, "remote_model": self.ready.served or None}

    def work(self, rows: list[Row]) -> list[Outcome]:
        return [self._outcome(row) for row in rows]

    def cancel(self) -> None:
        self._aborted = self._aborted or JobAborted(EngineError("The job was stopped."))
        for stream in self._streams.copy():
            stream.close()

    def notify_once(self, text: str) -> None:
        """Once, where every row would say it."""
        with self._notifying:
            if text not in self._notified:
                self._notified.add(text)
                self._report(Notice(text))

    def reply(self, request: Request) -> RowReply:
        *events, done = self.run(Generate(0, request))
        assert isinstance(done, Done)
        return RowReply("".join(event.text for event in events if isinstance(event, Text)), done)

    def run(self, work: Work) -> list[Event]:
        """Raises the row's error, or JobAborted."""
        if isinstance(work, Generate):
            work = Generate(0, structs.replace(work.request, origin="batch"))
        events: list[Event] = []
        try:
            return self._collect(work, events)
        except _ROW_ERRORS:
            raise
        except LocalchatError:
            failed_at = time.monotonic()
            with self._recovering:
                if self._healthy_at < failed_at:
                    self._check_health()
                if self.model.backend == "remote" and not events:
                    raise  # the service has already tried it several times
                return self._collect(work, [])  # another row may have brought the engine down

    def _outcome(self, row: Row) -> Outcome:
        try:
            return self.answer(row)
        except LocalchatError as error:
            return error

    def _check_health(self) -> None:
        """An engine that cannot even say one token is down, whatever else it claims."""
        if self._aborted:  # or each thread would wait in turn for a service that does not answer
            raise self._aborted
        try:
            if link := connect():
                link.abort()
            if link is None or link.hello.closing:  # starting another would undo `localchat stop`
                raise EngineError("The localchat service was stopped.")
            self._collect(Generate(0, _HEALTH_CHECK) if self.model.kind == "chat" else None, [])
        except LocalchatError as error:
            self._aborted = self._aborted or JobAborted(error)
            raise self._aborted from None
        self._healthy_at = time.monotonic()

    def _collect(self, work: Work | None, events: list[Event]) -> list[Event]:
        stream = Stream(Run(self.model, self._options, work))
        self._streams.add(stream)
        try:
            for event in () if self._aborted else stream:
                if isinstance(event, Notice):
                    self.notify_once(event.text)
                elif not isinstance(event, Progress):
                    events.append(event)
        finally:
            self._streams.discard(stream)
            stream.close()
        if self._aborted:
            raise self._aborted
        return events


def identity(model: ModelSpec) -> Json:
    """A remote is known by its name and its model, so that it can move to another address in mid-job."""
    return {"model": model.id, "weights": None if model.backend == "remote" else model.path}
