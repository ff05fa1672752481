"""Compares questions with texts. A question waits only for vectors that are soon made. The rest come later."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from localchat.config import disk_cache_folder
from localchat.errors import EngineError, LocalchatError
from localchat.index import vectors
from localchat.index.waiting import patience, still_embedding
from localchat.messages import Compare, Compared, LoadOptions, ModelSpec, Notice, Progress, Report, Request
from localchat.server.recall.encoder import EncoderClient, key_of
from localchat.server.recall.jobs import ChatJob, EmbeddingWork, IndexJob, VectorCache
from localchat.server.rpc import EmbeddingJob
from localchat.server.worker import Worker
from localchat.threads import in_thread

_POLL_SECONDS = 0.1
_SAVE_SECONDS = 15.0

log = logging.getLogger("localchat")


@dataclass(eq=False)
class _Queued:
    job: EmbeddingWork
    encoder: EncoderClient
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    saved_at: float = field(default_factory=time.monotonic)


class RecallService:
    def __init__(self, options: LoadOptions, is_replying: Callable[[], bool]) -> None:
        self._options, self._is_replying = LoadOptions(threads=options.threads, kernels=options.kernels), is_replying
        self._encoders: dict[str, EncoderClient] = {}  # by key
        self._caches: dict[tuple[str, bool], VectorCache] = {}  # by key, and apart for the API server
        self._queue: dict[str, _Queued] = {}  # by name, the newest last
        self._background: asyncio.Task[None] | None = None

    @property
    def workers(self) -> list[Worker]:
        return [each.worker for each in self._encoders.values() if each.worker and not each.worker.draining]

    def describe(self) -> list[EmbeddingJob]:
        return [EmbeddingJob(name, each.job.done, each.job.total) for name, each in self._queue.items()]

    async def compare(self, request: Request, asked: Compare, report: Report) -> Compared:
        """A failure costs only a notice, as the words can answer."""
        assert request.recall_model
        try:
            encoder = self._encoder(request.recall_model)
            name, job = await self._chat_job(request, asked.texts, encoder)
            await self._run(name, job, encoder, patience(asked.is_needed) if asked.question else 0, report)
            if asked.question and (notice := still_embedding("The text", job.done, job.total, asked.is_needed)):
                report(notice)
            if not (asked.question and job.done):
                return Compared()
            question, *small_talk = await encoder.embed_question(asked.question)
        except LocalchatError as error:
            report(Notice(f"Recall goes by words alone, as the recall model failed. {error}", once=True))
            return Compared()
        return Compared(await in_thread(_cosines, question, job), vectors.nearest(question, small_talk))

    async def embed_question(self, model: ModelSpec, question: str) -> list[bytes]:
        return await self._encoder(model).embed_question(question)

    async def embed_index(self, model: ModelSpec, name: str, seconds: float, report: Report) -> None:
        encoder = self._encoder(model)
        job = await in_thread(IndexJob, name, encoder.key)
        await self._run(f"index {name}", job, encoder, seconds, report, behind_replies=True)

    async def evict_idle(self, seconds: float) -> None:
        for encoder in [*self._encoders.values()]:
            if not self._queue and encoder.worker and (encoder.worker.idle_seconds > seconds or encoder.worker.error):
                await self._drop(encoder)

    async def unload(self, model_id: str) -> bool:
        encoders = [encoder for encoder in self._encoders.values() if encoder.model.id == model_id]
        for encoder in encoders:
            await self._drop(encoder)
        return bool(encoders)

    async def stop(self) -> None:
        for encoder in [*self._encoders.values()]:
            await self._drop(encoder)

    async def _drop(self, encoder: EncoderClient) -> None:
        self._encoders.pop(encoder.key, None)
        self._caches = {key: cache for key, cache in self._caches.items() if key[0] != encoder.key}
        ended = [self._queue.pop(name) for name, each in [*self._queue.items()] if each.encoder is encoder]
        await encoder.stop()
        for each in ended:
            async with each.lock:
                await in_thread(each.job.save)

    def _encoder(self, model: ModelSpec) -> EncoderClient:
        if (key := key_of(model)) not in self._encoders:
            self._encoders[key] = EncoderClient(model, self._options)
        return self._encoders[key]

    async def _chat_job(self, request: Request, texts: list[str], encoder: EncoderClient) -> tuple[str, ChatJob]:
        from_api, file = request.origin == "api", None
        name = "API requests" if from_api else f"chat {request.chat.id}" if request.chat else "unsaved chat"
        if request.chat and not from_api:
            with contextlib.suppress(OSError):
                disk_cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
                disk_cache_folder(request.chat.id).mkdir(mode=0o700, exist_ok=True)
                file = disk_cache_folder(request.chat.id) / f"{encoder.key}.vectors"
        cache = self._caches.setdefault((encoder.key, from_api), VectorCache())
        return name, await in_thread(ChatJob, texts, cache, file)

    async def _run(
        self,
        name: str,
        job: EmbeddingWork,
        encoder: EncoderClient,
        seconds: float,
        report: Report,
        behind_replies: bool = False,
    ) -> None:
        """Embed now, for as long as all of it may be done within `seconds`. It replaces an older job of its name."""
        self._queue.pop(name, None)
        self._queue[name] = queued = _Queued(job, encoder)
        if self._background is None or self._background.done():
            self._background = asyncio.create_task(self._run_queue())
        deadline = time.monotonic() + seconds
        while not job.chars_left or job.chars_left < encoder.chars_per_second * (deadline - time.monotonic()):
            if job.chars_left:
                report(Progress("embedding for recall", job.done, job.total))
            if job.chars_left and behind_replies and self._is_replying():
                await asyncio.sleep(_POLL_SECONDS)
            elif not await asyncio.shield(self._step(name, queued)):
                break

    async def _run_queue(self) -> None:
        while self._queue:
            if self._is_replying():
                await asyncio.sleep(_POLL_SECONDS)
                continue
            name = next(reversed(self._queue))
            try:
                await self._step(name, self._queue[name])
            except LocalchatError as error:
                log.info("Embedding stopped for %s: %s", name, error)

    async def _step(self, name: str, queued: _Queued) -> bool:
        """One batch. False if the job is over, or has failed."""
        job, goes_on = queued.job, False
        async with queued.lock:
            try:
                if self._encoders.get(queued.encoder.key) is not queued.encoder:
                    raise EngineError("Embedding was stopped.", "Run the command again to go on.")
                if texts := await in_thread(job.next_batch):
                    await in_thread(job.add, await queued.encoder.embed(texts))
                    goes_on = True
            finally:
                if not goes_on and self._queue.get(name) is queued:
                    del self._queue[name]
                if not goes_on or time.monotonic() - queued.saved_at > _SAVE_SECONDS:
                    queued.saved_at = time.monotonic()
                    await in_thread(job.save)
        return goes_on


def _cosines(question: bytes, job: ChatJob) -> bytes:
    rows = [job.vectors.get(key, b"") for key in job.keys]
    found = np.full(len(rows), np.nan, np.float32)
    found[[bool(row) for row in rows]] = vectors.cosines(question, b"".join(rows))
    return found.tobytes()
