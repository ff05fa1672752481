"""Slow work, off the generation loop."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

_STACK_BYTES = 16 << 20  # llguidance recurses. This is twice the stack that `schema_trial` lets a schema use


def in_background(work: Callable[[], None]) -> Future[None]:
    """On a thread of its own, so that no request's work waits behind another's."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    usual = threading.stack_size(_STACK_BYTES)
    try:
        threading.Thread(target=run, daemon=True).start()
    finally:
        threading.stack_size(usual)
    return outcome
