"""How fast work is going, and how long it has left."""

import time

from localchat.messages import Progress


class ProgressRate:
    """Measured from the first report of the current phase."""

    def __init__(self, progress: Progress) -> None:
        self.progress = self._first = progress
        self._started = time.monotonic()

    def update(self, progress: Progress) -> None:
        if progress.phase != self.progress.phase:
            self._first, self._started = progress, time.monotonic()
        self.progress = progress

    @property
    def per_second(self) -> float:
        return max(self.progress.done - self._first.done, 0) / max(time.monotonic() - self._started, 1e-3)

    @property
    def seconds_left(self) -> float | None:
        rate = self.per_second
        return (self.progress.total - self.progress.done) / rate if rate else None
