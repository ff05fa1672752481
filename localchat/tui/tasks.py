"""Work that runs beside the typing."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from textual.app import App

from localchat.errors import LocalchatError


class Tasks:
    def __init__(self, app: App[None]) -> None:
        self.running: set[asyncio.Task[None]] = set()
        self._app = app
        self._latest: dict[str, asyncio.Task[None]] = {}

    def spawn(self, work: Coroutine[Any, Any, None], replacing: str = "") -> None:
        """Its error is shown. With `replacing`, earlier work of that name is cancelled."""
        if replacing in self._latest:
            self._latest[replacing].cancel()
        task = asyncio.create_task(work)
        task.add_done_callback(self._finished)
        self.running.add(task)
        if replacing:
            self._latest[replacing] = task

    def cancel_all(self) -> None:
        for task in self.running:
            task.cancel()

    def _finished(self, task: asyncio.Task[None]) -> None:
        self.running.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, LocalchatError | OSError):
            self._app.notify(str(error), severity="error")
        elif error:
            self._app.call_later(task.result)  # a bug: let the app report it
