"""Slow work, off the generation loop."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from localchat.threads import start_thread

_STACK_BYTES = 16 << 20  # llguidance recurses. This is twice the stack that `schema_trial` lets a schema use


def in_background(work: Callable[[], None]) -> Future[None]:
    """On a thread of its own, so that no request's work waits behind another's."""
    usual = threading.stack_size(_STACK_BYTES)
    try:
        return start_thread(work)
    finally:
        threading.stack_size(usual)
