"""The servers of one run of localchat, and the names under which a model sees their tools."""

import re
import signal
import threading
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import wait
from pathlib import Path
from typing import Any, NamedTuple, Self

from msgspec import structs

from localchat.errors import LocalchatError
from localchat.messages import Notice, Progress, Report, Tool
from localchat.text import tool_label, well_formed
from localchat.threads import start_thread
from localchat.tools.base import MAX_RESULT_CHARS, ServerError, ToolOutput, ToolServer
from localchat.tools.config import FILES, read_entries

_CLOSE_SECONDS = 5.0


class Offered(NamedTuple):
    server: str
    name: str  # the server's own for it
    tool: Tool  # as the model sees it

    @property
    def label(self) -> str:
        return tool_label(self.server, self.name)


class _Started(NamedTuple):
    entry: object  # what it was made from
    server: ToolServer


class Toolbox:
    """Safe on any thread. Servers start when they are first opened, and end with `close`."""

    def __init__(self) -> None:
        self._started: dict[str, _Started] = {}
        self._listed: dict[str, list[Tool]] = {}
        self._warnings: deque[str] = deque()
        self._lock = threading.RLock()  # a signal may come while it is held

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(hurry=kind is not None)

    def open(self, names: Sequence[str], cancelled: threading.Event, report: Report) -> list[Offered]:
        """The tools of those that work. Each of the others costs a notice."""
        if starting := [name for name in names if name not in self._listed and name != FILES]:
            report(Progress(f"starting {', '.join(starting)}"))
        listings = {name: start_thread(lambda one: self._server(one).tools(cancelled), name) for name in names}
        for name, listing in listings.items():
            try:
                self._listed[name] = listing.result()
            except LocalchatError as error:
                self._listed.pop(name, None)
                if not cancelled.is_set():
                    self._warnings.append(str(error))
            if self._listed.get(name) == []:
                self._warnings.append(f"The tool server {name} offers no tools.")
        self._pass_on_warnings(report)
        return self.offered(names)

    def has_open(self, names: Sequence[str]) -> bool:
        return all(name in self._listed for name in names)

    def offered(self, names: Sequence[str]) -> list[Offered]:
        """Of those that are open. It starts nothing."""
        listed = [(server, tool) for server in names for tool in self._listed.get(server, ())]
        uses, offered = Counter(tool.name for _, tool in listed), []
        for server, tool in listed:
            name = tool.name
            if uses[name] > 1:
                name = re.sub(r"[^\w-]", "_", server, flags=re.ASCII) + f"_{name}"
                while name in uses:
                    name += "_"
                uses[name] = 1
            offered.append(Offered(server, tool.name, structs.replace(tool, name=name)))
        return offered

    def call(
        self, tool: Offered, arguments: dict[str, Any], cancelled: threading.Event, report: Report, sees: bool = False
    ) -> ToolOutput:
        """Raises a ToolError if it fails."""
        try:
            return self._started[tool.server].server.call(tool.name, arguments, cancelled, sees)
        except ServerError as error:
            self._warnings.append(str(error))
            raise
        finally:
            self._pass_on_warnings(report)

    def close(self, hurry: bool = False) -> None:
        with self._lock:
            started, self._started, self._listed = self._started, {}, {}
        wait([start_thread(each.server.close, hurry) for each in started.values()], _CLOSE_SECONDS)

    def close_on(self, *signals: str) -> None:
        """A server has a process group of its own, so a signal that ends localchat would leave it running."""

        def end(number: int, _frame: object) -> None:
            self.close(hurry=True)
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

        for number in filter(None, (getattr(signal, name, None) for name in signals)):
            if signal.getsignal(number) == signal.SIG_DFL:  # as it is not under nohup
                signal.signal(number, end)

    def _pass_on_warnings(self, report: Report) -> None:
        while self._warnings:
            report(Notice(self._warnings.popleft().strip()))

    def _server(self, name: str) -> ToolServer:
        """One whose entry has been edited is replaced."""
        entries = read_entries()
        if name not in entries and name != FILES:
            raise ServerError(
                f"The tool server {name} has been removed.", "Add it again, or turn it off with /tools or --tools none."
            )
        with self._lock:
            old = self._started.get(name)
            if old and old.entry == entries.get(name):
                return old.server
            server = self._new_server(name, entries)
            self._started[name] = _Started(entries.get(name), server)
        if old:
            old.server.close()
        return server

    def _new_server(self, name: str, entries: dict[str, Any]) -> ToolServer:
        if name not in entries:
            from localchat.tools.files import FileTools

            return FileTools(Path.cwd())
        from localchat.tools.entries import parse_entry, resolved

        entry = resolved(name, parse_entry(name, entries[name]), Path.cwd())
        from localchat.tools.mcp_server import McpServer  # the client takes most of a second to import

        return McpServer(name, entry, self._warnings.append)


def bounded(output: ToolOutput, label: str, report: Report) -> ToolOutput:
    """A result or an error, as it is saved and given to the model."""
    result = output.text
    if len(result) > MAX_RESULT_CHARS:
        report(Notice(f"{label} returned {len(result):,} characters. Only the first {MAX_RESULT_CHARS:,} are kept."))
        result = f"{result[:MAX_RESULT_CHARS]}\n[The rest was left out.]"
    return ToolOutput(well_formed(result), tuple(image for image in output.images if image.at <= MAX_RESULT_CHARS))
