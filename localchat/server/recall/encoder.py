"""The recall model's worker, which is started when it is first needed, and again if it has died."""

import asyncio
import contextlib
import time

from localchat.backends.signature import content_signature
from localchat.engine.protocol import Embed
from localchat.errors import EngineError, LocalchatError, ModelError
from localchat.messages import Failure, LoadOptions, ModelSpec, Ready, Vectors
from localchat.prompt.ranking import SMALL_TALK
from localchat.server.rpc import STOPPED
from localchat.server.worker import Worker

_RETRY_SECONDS = 60.0  # after a failure, so that not every question waits for the same one
_MEASURED_CHARS = 500  # a shorter batch says little of the speed


class EncoderClient:
    def __init__(self, model: ModelSpec, options: LoadOptions) -> None:
        self.model, self.key = model, key_of(model)
        self.chars_per_second = 50_000.0  # hopeful, until it has been measured
        self.worker: Worker | None = None
        self._options = options
        self._running: asyncio.Task[None] | None = None
        self._small_talk: list[bytes] = []
        self._failure: tuple[float, LocalchatError] | None = None

    async def embed(self, texts: list[str]) -> list[bytes]:
        worker, started = self._worker(), 0.0
        with worker.open_request() as (request_id, inbox):
            while not isinstance(event := await inbox.get(), Vectors):
                if isinstance(event, LocalchatError | Failure):
                    self._failure = time.monotonic(), event.as_error() if isinstance(event, Failure) else event
                    raise self._failure[1]
                if isinstance(event, Ready):
                    started = time.monotonic()
                    worker.send(Embed(request_id, [*texts]))
        if (chars := sum(map(len, texts))) >= _MEASURED_CHARS:
            self.chars_per_second = (self.chars_per_second + chars / max(time.monotonic() - started, 1e-3)) / 2
        return event.rows

    async def embed_question(self, question: str) -> list[bytes]:
        """Its vector, and then those of small talk."""
        asked, *others = await self.embed([question, *(() if self._small_talk else SMALL_TALK)])
        self._small_talk = self._small_talk or others
        return [asked, *self._small_talk]

    async def stop(self) -> None:
        if self.worker and self._running:
            self.worker.fail(EngineError(STOPPED))
            await self._running

    def _worker(self) -> Worker:
        if self._failure and time.monotonic() - self._failure[0] < _RETRY_SECONDS:
            raise type(self._failure[1])(*self._failure[1].args)
        if self.worker is None or self.worker.draining:
            self.worker = Worker(self.model, self._options)
            self._running = asyncio.create_task(self.worker.run(contextlib.nullcontext()))
        return self.worker


def key_of(model: ModelSpec) -> str:
    """Vectors can be compared only if they were made under the same key."""
    try:
        return content_signature(model.path)
    except OSError as error:
        raise ModelError(f"Cannot read {model.path}: {error.strerror}.", "Pull the model again.") from None
