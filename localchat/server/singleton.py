"""Becoming the one service. A lock that the system drops at its holder's death decides; the file only says where."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

from filelock import BaseFileLock, FileLock, Timeout

from localchat.errors import EngineError
from localchat.server.rpc import Address, Stop, connect, encode_line, read_address, service_file
from localchat.server.state import owner_only, writing_state

_RETRY_SECONDS = 0.03
_PATIENCE_SECONDS = 20.0  # with a holder of the lock that does not answer


class AlreadyRunningError(EngineError):
    """Another service is in place, and stays."""


@contextlib.asynccontextmanager
async def service_lock(address: Address, take_over: Callable[[], None] | None) -> AsyncIterator[None]:
    """Hold the lock and publish `address`. Given `take_over`, drain a background service, calling it if one runs."""
    with contextlib.ExitStack() as held:
        with writing_state() as state:
            # Contenders pass one at a time, so a new background service cannot slip in ahead of a waiting `serve`.
            turnstile, lock = (FileLock(state / name, mode=0o600) for name in ("start.lock", "service.lock"))
            while not _try(turnstile):
                await asyncio.sleep(_RETRY_SECONDS)
            try:
                await _win(lock, take_over)
                held.callback(lock.release)
                held.callback(_unpublish, address)
                _publish(address)
            finally:
                turnstile.release()
        yield


def check_not_served() -> None:
    """Lets a second `serve` end before it does anything slow. `service_lock` has the last word."""
    if connection := connect():
        with connection:
            if connection.hello.url and not connection.hello.closing:
                raise _already_running(connection.hello.url)


def _already_running(url: str | None) -> AlreadyRunningError:
    return AlreadyRunningError(
        f"`localchat serve` is already running, at {url}.", "Use that one, or end it with `localchat stop`."
    )


def _try(lock: BaseFileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True


async def _win(lock: BaseFileLock, take_over: Callable[[], None] | None) -> None:
    heard = time.monotonic()
    while not _try(lock):
        if connection := await asyncio.to_thread(connect):
            heard = time.monotonic()
            with connection:
                if not connection.hello.closing:
                    if connection.hello.url or not take_over:
                        raise _already_running(connection.hello.url)
                    connection.send(Stop(drain=True))
            if take_over:
                take_over()
        elif time.monotonic() - heard > _PATIENCE_SECONDS:
            address = read_address()
            process = f"process {address.pid}" if address else "its process, `python -m localchat.server`"
            raise EngineError("The localchat service is running but does not answer.", f"End {process}, and try again.")
        await asyncio.sleep(_RETRY_SECONDS)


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
