"""Running work side by side."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


async def first_of(*awaitables: Awaitable[Any]) -> None:
    """Wait for one to finish, and raise what it raised. The others are cancelled, and have cleaned up on return."""
    await _wait(awaitables, asyncio.FIRST_COMPLETED)


async def all_of(*awaitables: Awaitable[Any]) -> None:
    """Wait for all to finish. If one raises, the others are cancelled, and have cleaned up on return."""
    await _wait(awaitables, asyncio.FIRST_EXCEPTION)


async def on_own_thread(work: Callable[[], T]) -> T:
    """For work that may wait long. In asyncio.to_thread's pool it would hold up host name lookups, and the exit."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)


async def _wait(awaitables: Iterable[Awaitable[Any]], until: str) -> None:
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=until)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
