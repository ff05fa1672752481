"""Downloads a model while the user chats, one at a time."""

import asyncio
from collections.abc import Callable

from localchat.messages import ModelSpec, Notice, Progress, Report
from localchat.progress import ProgressRate
from localchat.tui.relay import relay


class Downloader:
    def __init__(self, changed: Callable[[], object], notify: Callable[[str], object]) -> None:
        self.progress: ProgressRate | None = None  # while a download runs
        self._changed, self._notify = changed, notify
        self._task: asyncio.Task[object] | None = None

    async def pull(self, name: str | None) -> ModelSpec:
        """None is the model that is recommended for this machine."""
        self.progress, self._task = ProgressRate(Progress("starting the download")), asyncio.current_task()
        self._changed()
        try:
            return await relay(lambda report: _pull(name, report), self._show)
        finally:
            self.progress = self._task = None
            self._changed()

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    def _show(self, events: list[Progress | Notice]) -> None:
        for event in events:
            if isinstance(event, Notice):
                self._notify(event.text)
            elif self.progress:
                self.progress.update(event)
        self._changed()


def _pull(name: str | None, report: Report) -> ModelSpec:
    from localchat.models import pull

    return (pull.pull(name, report) if name else pull.pull_recommended(report)).spec
