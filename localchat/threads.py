"""Blocking work, on a thread of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, ParamSpec, TypeVar

if TYPE_CHECKING:
    import asyncio

P = ParamSpec("P")
T = TypeVar("T")


def in_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> "asyncio.Future[T]":
    """Off the event loop. In asyncio.to_thread's pool, long work holds up host name lookups and the exit."""
    import asyncio  # a worker has no use for it

    return asyncio.wrap_future(start_thread(work, *args, **kwargs))


def start_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work(*args, **kwargs))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome
