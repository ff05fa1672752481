"""Brings events from a thread to the screen, a frame at a time."""

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from localchat.threads import in_thread

T = TypeVar("T")
E = TypeVar("E")

_FRAME_SECONDS = 0.08
# Drawing competes with the model for the CPU, so a frame that was slow to make earns a longer pause.
_PAUSE_PER_WORK = 20
_MAX_PAUSE_SECONDS = 0.3


class Abandoned(BaseException):
    """Ends work that nobody waits for any more. Libraries do not catch it and retry."""


async def relay(work: Callable[[Callable[[E], None]], T], show: Callable[[list[E]], None]) -> T:
    """Run `work(report)` on a thread, and pass what it reports to `show`, a frame at a time.

    Once this is cancelled, `report` raises Abandoned. What was reported before is still shown.
    """
    loop, arrived, over = asyncio.get_running_loop(), asyncio.Event(), threading.Event()
    waiting: deque[E] = deque()

    def report(event: E) -> None:
        if over.is_set():
            raise Abandoned
        waiting.append(event)
        if not arrived.is_set():
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(arrived.set)

    def flush() -> None:
        if waiting:
            show([waiting.popleft() for _ in range(len(waiting))])

    outcome = in_thread(work, report)
    outcome.add_done_callback(lambda _: arrived.set())
    try:
        while not outcome.done():
            await arrived.wait()
            arrived.clear()
            started = time.thread_time()
            flush()
            await asyncio.wait([outcome], timeout=_FRAME_SECONDS)  # the painting happens meanwhile
            pause = min(_PAUSE_PER_WORK * (time.thread_time() - started), _MAX_PAUSE_SECONDS)
            await asyncio.wait([outcome], timeout=max(pause - _FRAME_SECONDS, 0))
        return outcome.result()
    finally:
        over.set()
        outcome.cancel()
        flush()
