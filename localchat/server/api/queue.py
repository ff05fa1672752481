"""The bound on waiting requests. Those within it are served in the order that they came, by the engine."""

import contextlib
from collections.abc import Callable, Iterator

from localchat.errors import BusyError
from localchat.messages import MAX_INPUT_BYTES

MAX_REQUESTS = 128
MAX_HELD_BYTES = 4 * MAX_INPUT_BYTES


class RequestQueue:
    def __init__(self) -> None:
        self._requests = self._bytes = 0

    @contextlib.contextmanager
    def admit(self) -> Iterator[Callable[[int], None]]:
        """Hold a place for one request. Call what this yields with the size of each part of its body."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            if self._bytes + size > MAX_HELD_BYTES:
                raise BusyError(f"The waiting requests already hold {MAX_HELD_BYTES >> 20} MiB.", "Try again shortly.")
            self._bytes += size
            held += size

        if self._requests >= MAX_REQUESTS:
            raise BusyError(f"{MAX_REQUESTS} requests are already running or waiting.", "Try again shortly.")
        self._requests += 1
        try:
            yield hold
        finally:
            self._requests -= 1
            self._bytes -= held
