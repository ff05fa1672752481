"""The service's life, and its private port."""

import asyncio
import contextlib
import hmac
import logging
import os
import secrets
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import msgspec

from localchat import __version__
from localchat.errors import LocalchatError, UsageError
from localchat.messages import Failure, Vectors
from localchat.server.pool import Pool
from localchat.server.rpc import (
    HEARTBEAT_SECONDS,
    TOKEN_CHARS,
    Address,
    Call,
    Describe,
    EmbedIndex,
    EmbedQuestion,
    Hello,
    Run,
    Status,
    Stop,
    Unload,
    encode_line,
    service_file,
)
from localchat.server.singleton import service_lock
from localchat.server.tasks import first_of
from localchat.server.worker import MAX_LINE_BYTES

DRAIN_SECONDS = 600.0
_FLUSH_SECONDS = 2.0  # for errors to reach the callers that were cut off
_LINGER_SECONDS = 60.0  # of a background service that has no model
_TOKEN_SECONDS = 10.0
_TICK_SECONDS = 0.5
_OPEN_FILES = 4096
# Whatever finds this port without the token is most likely an HTTP client.
_REFUSAL = b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"

log = logging.getLogger("localchat")


class Service:
    def __init__(self, pool: Pool, url: str | None = None) -> None:
        """With the `url` of an API server, it stays up when idle."""
        self.pool = pool
        self.closing = asyncio.Event()
        self._url = url
        self._token, self._proof = secrets.token_hex(TOKEN_CHARS // 2), secrets.token_hex(TOKEN_CHARS // 2)
        self._stop_now = asyncio.Event()
        self._calls = 0
        self._no_calls = asyncio.Event()
        self._no_calls.set()
        self._worked_at = time.monotonic()
        self._stop_callers: list[asyncio.StreamWriter] = []

    def stop(self, drain: bool) -> None:
        if not self.closing.is_set():
            log.info("Stopping once the replies in progress have finished" if drain else "Stopping")
        self.closing.set()
        if not drain:
            self._stop_now.set()

    def terminate(self) -> None:
        """What SIGTERM does: the first drains, and a second cuts the replies off."""
        self.stop(drain=not self.closing.is_set())

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """A call that a drain waits for."""
        self._calls += 1
        self._no_calls.clear()
        try:
            yield
        finally:
            self._calls -= 1
            if not self._calls:
                self._no_calls.set()

    @contextlib.asynccontextmanager
    async def running(self, take_over: Callable[[], None] | None = None) -> AsyncIterator[None]:
        """Be the user's one service. On the way out, the workers are gone before another service can start."""
        server = await asyncio.start_server(self._connection, "127.0.0.1", 0, limit=MAX_LINE_BYTES)
        address = Address(
            os.getpid(), server.sockets[0].getsockname()[1], self._token, self._proof, __version__, self._url
        )
        try:
            async with service_lock(address, take_over):
                try:
                    yield
                finally:
                    self.closing.set()
                    await self.pool.stop()
                    await self.flush_errors()
        finally:
            server.close()
            for stopper in self._stop_callers:
                stopper.close()

    async def flush_errors(self) -> None:
        await first_of(self._no_calls.wait(), asyncio.sleep(_FLUSH_SECONDS))

    async def until_stopped(self) -> None:
        """Unload idle models, and return once told to stop and drained."""
        await first_of(self.closing.wait(), self._housekeeping_loop())
        await first_of(self._no_calls.wait(), self._stop_now.wait(), asyncio.sleep(DRAIN_SECONDS))

    async def _housekeeping_loop(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            await self.pool.evict_idle()
            if self._url:
                continue
            if not self.pool.empty:
                self._worked_at = time.monotonic()
            unused = time.monotonic() - self._worked_at > min(self.pool.idle_seconds, _LINGER_SECONDS)
            if (unused and not self._calls) or not service_file().exists():  # without the file nobody can find it
                self.stop(drain=True)

    async def _connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            token = await asyncio.wait_for(reader.readexactly(TOKEN_CHARS), _TOKEN_SECONDS)
            if not hmac.compare_digest(token, self._token.encode()):
                writer.write(_REFUSAL)
                return
            # A caller that was told "not closing" counts from here, so a drain cannot overtake its request.
            with self.busy():
                writer.write(encode_line(Hello(self._proof, __version__, self._url, self.closing.is_set())))
                if (call := await _read_call(reader, writer)) is not None:
                    asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, _heartbeat, writer)
                    await first_of(self._answer(call, writer), reader.read(1))
        except (OSError, EOFError, asyncio.CancelledError):
            pass  # the caller has left, or the service is ending
        finally:
            if writer not in self._stop_callers:
                writer.close()

    def _answer(self, call: Call, writer: asyncio.StreamWriter) -> Awaitable[None]:
        if isinstance(call, Run):
            return self._run(call, writer)
        if isinstance(call, EmbedQuestion | EmbedIndex):
            return self._embed(call, writer)
        if isinstance(call, Unload):
            return self._unload(call, writer)
        if isinstance(call, Stop):
            self._stop_callers.append(writer)
            self.stop(call.drain)
        elif isinstance(call, Describe):
            models, jobs = self.pool.describe(), self.pool.embedding_jobs()
            writer.write(encode_line(Status(os.getpid(), __version__, self._url, models, embedding=jobs)))
        return writer.drain()

    async def _unload(self, call: Unload, writer: asyncio.StreamWriter) -> None:
        writer.write(encode_line(await self.pool.unload(call.model_id)))

    async def _embed(self, call: EmbedQuestion | EmbedIndex, writer: asyncio.StreamWriter) -> None:
        recall, rows = self.pool.recall, []
        try:
            if isinstance(call, EmbedQuestion):
                rows = await recall.embed_question(call.model, call.question)
            else:
                await recall.embed_index(call.model, call.name, call.seconds, lambda e: writer.write(encode_line(e)))
            writer.write(encode_line(Vectors(rows, 0)))
        except LocalchatError as error:
            writer.write(encode_line(Failure.of(error)))

    async def _run(self, call: Run, writer: asyncio.StreamWriter) -> None:
        try:
            async with contextlib.aclosing(self.pool.run(call.model, call.options, call.work)) as events:
                async for event in events:
                    if writer.is_closing():
                        return
                    writer.write(encode_line(event))
        except LocalchatError as error:
            writer.write(encode_line(Failure.of(error)))


def allow_many_connections() -> None:
    """macOS starts a process with room for 256, which a job or a busy API server would use up."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _heartbeat(writer: asyncio.StreamWriter) -> None:
    if not writer.is_closing():
        writer.write(b" ")
        asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, _heartbeat, writer)


async def _read_call(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Call | None:
    try:
        line = await reader.readline()
        call: Call | None = msgspec.json.decode(line, type=Call) if line.endswith(b"\n") else None
    except (ValueError, RecursionError) as error:
        refusal = UsageError(f"The service cannot take this request: {error}.", "Run `localchat stop`, then try again.")
        writer.write(encode_line(Failure.of(refusal)))
        return None
    return call
