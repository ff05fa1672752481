"""Keeps the service to one per user. A file lock decides which process it is; the service file gives its address."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial

from filelock import BaseFileLock, FileLock, Timeout

from localchat.errors import EngineError
from localchat.server.processes import SERVICE_LOCK, START_LOCK, suspended_lock_holder
from localchat.server.rpc import (
    SILENCE_SECONDS,
    Address,
    ServiceConnection,
    Stop,
    UnresponsiveError,
    connect,
    encode_line,
    read_address,
    service_file,
)
from localchat.server.state import owner_only, writing_state
from localchat.server.timer import AwakeTimer

_RETRY_SECONDS = 0.03


class AlreadyRunningError(EngineError):
    """Another service is in place, and stays."""


@contextlib.asynccontextmanager
async def service_lock(address: Address, take_over: Callable[[], None] | None) -> AsyncIterator[None]:
    """Hold the lock and publish `address`. Given `take_over`, drain a background service, calling it if one runs."""
    with contextlib.ExitStack() as held:
        with writing_state() as state:
            # Contenders pass one at a time, so a new background service cannot slip in ahead of a waiting `serve`.
            turnstile, lock = (FileLock(state / name, mode=0o600) for name in (START_LOCK, SERVICE_LOCK))
            await _acquire(turnstile, lambda _: None)
            try:
                await _acquire(lock, partial(_replace_or_yield, take_over))
                held.callback(lock.release)
                held.callback(_unpublish, address)
                _publish(address)
            finally:
                turnstile.release()
        yield


def check_not_served() -> None:
    """Lets a second `serve` end before it does anything slow. `service_lock` decides."""
    if connection := connect():
        with connection:
            if connection.hello.url and not connection.hello.closing:
                raise _already_running(connection.hello.url)


def _already_running(url: str | None) -> AlreadyRunningError:
    return AlreadyRunningError(
        f"`localchat serve` is already running, at {url}.", "Use that one, or end it with `localchat stop`."
    )


def _try_acquire(lock: BaseFileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True


async def _acquire(lock: BaseFileLock, on_answer: Callable[[ServiceConnection], None]) -> None:
    """Wait for as long as a service answers, and for a while when none does."""
    silence = AwakeTimer()
    while not _try_acquire(lock):
        if connection := await asyncio.to_thread(connect):
            silence.reset()
            with connection:
                on_answer(connection)
        elif silence.elapsed() > SILENCE_SECONDS:
            if holder := suspended_lock_holder():
                raise UnresponsiveError.of(holder.pid)
            raise EngineError(
                "A localchat service is running, but cannot be reached.",
                "End its process, `localchat serve` or `python -m localchat.server`, and try again.",
            )
        await asyncio.sleep(_RETRY_SECONDS)


def _replace_or_yield(take_over: Callable[[], None] | None, running: ServiceConnection) -> None:
    if not running.hello.closing:
        if running.hello.url or not take_over:
            raise _already_running(running.hello.url)
        running.send(Stop(drain=True))
    if take_over:
        take_over()


def _publish(address: Address) -> None:
    """Not by renaming, which Windows refuses while a command reads the old file. A torn file reads as none."""
    with contextlib.suppress(OSError):
        service_file().unlink()  # a new one is sure to be private
    with open(service_file(), "wb", opener=owner_only) as file:
        file.write(encode_line(address))


def _unpublish(address: Address) -> None:
    if read_address() == address:
        with contextlib.suppress(OSError):
            service_file().unlink()
