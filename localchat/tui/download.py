"""Downloads a model while the user chats, one at a time."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from localchat.messages import ModelSpec, Notice, Progress, Report
from localchat.progress import ProgressRate
from localchat.text import human_size
from localchat.tui.relay import relay

if TYPE_CHECKING:
    from localchat.models.plan import Plan

Ask = Callable[[str], Coroutine[Any, Any, bool]]


class Downloader:
    def __init__(self, changed: Callable[[], object], notify: Callable[[str], object]) -> None:
        self.progress: ProgressRate | None = None  # while a download runs
        self._changed, self._notify = changed, notify
        self._task: asyncio.Task[object] | None = None

    async def pull(self, name: str, agreed_bytes: int, ask: Ask) -> ModelSpec:
        """The user has agreed to `agreed_bytes` of `name`. `ask` is given the question about anything else."""
        loop, context = asyncio.get_running_loop(), copy_context()  # in which Textual finds its app

        def ask_from_thread(question: str) -> bool:
            return context.run(asyncio.run_coroutine_threadsafe, ask(question), loop).result()

        self.progress, self._task = ProgressRate(Progress("starting the download")), asyncio.current_task()
        self._changed()
        try:
            return await relay(lambda report: _pull(name, agreed_bytes, ask_from_thread, report), self._show)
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


def _pull(name: str, agreed_bytes: int, ask: Callable[[str], bool], report: Report) -> ModelSpec:
    from localchat.models.offers import with_next_best
    from localchat.models.pull import pull_first

    told: list[str] = []  # why a model failed, and the plan: a question shows them, as a terminal would

    def hold_notices(event: Progress | Notice) -> None:
        if isinstance(event, Progress):
            report(event)
        elif not event.detail:
            told.append(event.text)

    def agree(plan: "Plan") -> bool:
        is_agreed_size = plan.download <= agreed_bytes or human_size(plan.download) == human_size(agreed_bytes)
        is_agreed = plan.id.casefold() == name.casefold() and agreed_bytes > 0 and is_agreed_size
        question = "\n\n".join([*told, "Download it?"])
        told.clear()
        report(Progress("starting the download"))  # which raises if it has been cancelled
        return is_agreed or ask(question)

    try:
        return pull_first(with_next_best(name), hold_notices, agree).spec
    finally:
        for text in told:
            report(Notice(text))
