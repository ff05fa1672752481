"""An MCP server as a ToolServer: started on first use, given a time limit, and started again after it has failed."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeGuard, TypeVar

from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from localchat.errors import LocalchatError, first_line
from localchat.messages import Tool
from localchat.tools.base import ServerError, ToolError, ToolOutput
from localchat.tools.config import mcp_path
from localchat.tools.connection import McpConnection
from localchat.tools.entries import ServerEntry
from localchat.tools.results import read_result

T = TypeVar("T")
_POLL_SECONDS = 0.05
_STUCK_SECONDS = 1.0
_MAX_CAUSE_CHARS = 300


class McpServer:
    def __init__(self, name: str, entry: ServerEntry, warn: Callable[[str], None]) -> None:
        self._name, self._entry, self._warn = name, entry, warn
        self._connection: McpConnection | None = None
        self._lock = threading.Lock()
        self._was_noisy = self._was_stopped = False

    def tools(self, cancelled: threading.Event) -> list[Tool]:
        return self._connect(cancelled).tools.result()

    def call(self, name: str, arguments: dict[str, Any], cancelled: threading.Event, sees: bool = False) -> ToolOutput:
        connection = self._connect(cancelled)
        progressed = threading.Event()
        outcome = connection.call(name, arguments, progressed.set)
        try:
            result = self._wait(connection, outcome, cancelled, f"failed on {name}", progressed)
        finally:
            self._was_stopped |= outcome.cancel()
        if result.is_error:
            raise ToolError(read_result(result, sees=False).text or "The tool failed, and gave no reason.")
        return read_result(result, sees)

    def close(self, hurry: bool = False) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
        if connection:
            connection.close(hurry)

    def _connect(self, cancelled: threading.Event) -> McpConnection:
        was_stopped, self._was_stopped = self._was_stopped, False
        if (connection := self._connection) and connection.tools.done():
            if not connection.is_alive:
                self._warn(f"The tool server {self._name} had ended, and was started again. {connection.last_words()}")
                self.close()
            elif was_stopped and not connection.responds(_STUCK_SECONDS):
                self._warn(f"The tool server {self._name} was stuck in a call that you stopped, and was started again.")
                self.close()
        with self._lock:
            connection = self._connection = self._connection or McpConnection(self._name, self._entry, self._noise)
        self._wait(connection, connection.tools, cancelled, "did not start", threading.Event())
        return connection

    def _noise(self) -> None:
        if not self._was_noisy:
            self._was_noisy = True
            self._warn(f"The tool server {self._name} prints text that is not MCP on its stdout. That is ignored.")

    def _wait(
        self,
        connection: McpConnection,
        outcome: Future[T],
        cancelled: threading.Event,
        failed: str,
        progressed: threading.Event,
    ) -> T:
        """The time limit counts from the server's latest report of progress."""
        either: list[Future[Any]] = [outcome, connection.ended]
        heard_at = time.monotonic()
        while not any(each.done() for each in either) and time.monotonic() - heard_at < self._entry.seconds:
            if cancelled.is_set():
                raise ToolError("The user stopped this call.")
            if progressed.is_set():
                progressed.clear()
                heard_at = time.monotonic()
            wait(either, _POLL_SECONDS, FIRST_COMPLETED)
        errors = [_innermost(each.exception()) for each in either if each.done() and not each.cancelled()]
        if outcome.done() and errors[:1] == [None]:
            return outcome.result()
        error = next(filter(None, errors), None if not errors else ConnectionError())
        if connection.tools.done() and _is_refusal(error) and connection.http_status < 400:
            raise ToolError(first_line(error))
        fault, hint = self._explain(connection, error)
        self.close()
        raise ServerError(f"The tool server {self._name} {failed}: {fault}.", connection.last_words() or hint)

    def _explain(self, connection: McpConnection, error: Exception | None) -> tuple[str, str]:
        entry, check = self._entry, f"Check its entry in {mcp_path()}."
        if error is None:
            return f"it gave no answer for {entry.seconds:g} s", f'If it is slow, raise its "timeout" in {mcp_path()}.'
        if connection.http_status in (401, 403):
            return f"it refused access (HTTP {connection.http_status})", f'Give its key in "headers", in {mcp_path()}.'
        if connection.http_status >= 300:
            return f"{entry.shown_url} answered with HTTP {connection.http_status}", check
        if isinstance(error, LocalchatError):
            return error.cause.rstrip("."), error.hint
        if entry.command and isinstance(error, OSError) and error.filename:
            return f"{error.filename}: {error.strerror}", f"Install it, or give its full path in {mcp_path()}."
        if entry.command and isinstance(error, ConnectionClosedError | ConnectionError):
            return "its process ended", check
        reason = first_line(error).replace(entry.url or "\0", entry.shown_url)[:_MAX_CAUSE_CHARS]
        return (reason, check) if entry.command else (f"{entry.shown_url}: {reason}", f"See that it runs. {check}")


def _innermost(error: BaseException | None) -> Exception | None:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error if isinstance(error, Exception) else None


def _is_refusal(error: Exception | None) -> TypeGuard[Exception]:
    """Whether the server works, and turned down this one call."""
    return isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError | SessionNotFoundError)
