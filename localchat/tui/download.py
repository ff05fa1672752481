"""A model's download, which goes on while the user chats."""

import asyncio
import time
from collections.abc import Callable

from localchat.messages import ModelSpec, Notice, Progress
from localchat.tui.threads import relay


class Download:
    def __init__(self, name: str | None) -> None:
        """None is the model that is recommended for this machine."""
        self.name = name
        self.progress = Progress("starting the download")
        self.task = asyncio.current_task()
        self._phase_start = self.progress, time.monotonic()

    @property
    def seconds_left(self) -> float | None:
        first, started = self._phase_start
        gained = self.progress.done - first.done
        return (
            (time.monotonic() - started) / gained * (self.progress.total - self.progress.done) if gained > 0 else None
        )

    async def run(self, changed: Callable[[], object], notice: Callable[[str], object]) -> ModelSpec:
        def show(events: list[Progress | Notice]) -> None:
            for event in events:
                if isinstance(event, Notice):
                    notice(event.text)
                    continue
                if event.phase != self.progress.phase:
                    self._phase_start = event, time.monotonic()
                self.progress = event
            changed()

        return await relay(self._pull, show)

    def _pull(self, report: Callable[[Progress | Notice], None]) -> ModelSpec:
        from localchat.models import pull

        return (pull.pull(self.name, report) if self.name else pull.pull_recommended(report)).spec
