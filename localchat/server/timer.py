"""Timeouts that a laptop's sleep, or Ctrl-Z, does not set off."""

import time

_LONGEST_GAP_SECONDS = 1.0


class AwakeTimer:
    """Counts the time for which this process has been running. Read it at least once a second.

    A longer gap between readings means that this process was itself paused, so the one that it waits for may have
    had no chance to answer. Such a gap counts as one second.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._seconds, self._read_at = 0.0, time.monotonic()

    def elapsed(self) -> float:
        now = time.monotonic()
        self._seconds += min(now - self._read_at, _LONGEST_GAP_SECONDS)
        self._read_at = now
        return self._seconds
