"""A model's download, which goes on while the user chats."""

import asyncio
from collections.abc import Callable

from localchat.messages import ModelSpec, Notice, Progress
from localchat.tui.pace import ProgressRate
from localchat.tui.relay import relay


class Download:
    def __init__(self, name: str | None) -> None:
        """None is the model that is recommended for this machine."""
        self.name = name
        self.pace = ProgressRate(Progress("starting the download"))
        self.task = asyncio.current_task()

    async def run(self, changed: Callable[[], object], notice: Callable[[str], object]) -> ModelSpec:
        def show(events: list[Progress | Notice]) -> None:
            for event in events:
                if isinstance(event, Notice):
                    notice(event.text)
                else:
                    self.pace.note(event)
            changed()

        return await relay(self._pull, show)

    def _pull(self, report: Callable[[Progress | Notice], None]) -> ModelSpec:
        from localchat.models import pull

        return (pull.pull(self.name, report) if self.name else pull.pull_recommended(report)).spec
