"""One run of an MCP server, through the official client. That is asynchronous, so it gets a thread of its own."""

import logging
import os
import re
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import AsyncExitStack, ExitStack, nullcontext, suppress
from io import TextIOWrapper
from typing import Any

import anyio
import httpx2
import mcp
import psutil
from anyio.from_thread import start_blocking_portal
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult

from localchat import __version__
from localchat.messages import MAX_INPUT_BYTES, Tool
from localchat.server.processes import end_each, is_running, wait_for_exit, with_descendants
from localchat.server.state import log_path, open_log
from localchat.tools.entries import ServerEntry

_EXIT_SECONDS = 0.3  # between closing its stdin and SIGTERM
_CLEAN_UP_SECONDS, _HURRIED_SECONDS = 2.0, 0.1  # and from then to SIGKILL. Ctrl-C allows 0.6 s in all
_MARK = "_LOCALCHAT_MCP"  # in a server's environment, as the client does not tell which process it started
_LOG_TAIL_BYTES = 2000

for _name in "mcp", "client":  # or the library's tracebacks would go to the terminal
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False


class McpConnection:
    """It starts at once. `on_noise` hears of each line on stdout that is not a message."""

    def __init__(self, name: str, entry: ServerEntry, on_noise: Callable[[], None]) -> None:
        self.tools: Future[list[Tool]] = Future()
        self.http_status = 0  # of the latest request
        self._entry, self._on_noise = entry, on_noise
        self._log_name = "mcp-" + re.sub(r"[^\w-]", "_", name)[:64]
        self._log_start = 0
        self._processes: list[psutil.Process] = []
        self._stack = ExitStack()
        self._portal = self._stack.enter_context(start_blocking_portal())
        self.ended = self._portal.start_task_soon(self._hold)

    def call(self, name: str, arguments: dict[str, Any], on_progress: Callable[[], None]) -> Future[CallToolResult]:
        """Cancelling the future tells the server to stop."""

        async def progressed(progress: float, total: float | None, message: str | None) -> None:
            on_progress()

        return self._portal.start_task_soon(self._client.call_tool, name, arguments, None, progressed)

    def responds(self, seconds: float) -> bool:
        probe = self._portal.start_task_soon(self._list_tools)
        return bool(wait([probe], seconds).done)

    @property
    def is_alive(self) -> bool:
        return not self.ended.done() and all(map(is_running, self._processes))

    def last_words(self) -> str:
        """A sentence on what this run wrote to stderr, if anything."""
        path = log_path(self._log_name)
        with suppress(OSError), path.open("rb") as log:
            log.seek(max(self._log_start, path.stat().st_size - _LOG_TAIL_BYTES))
            if self._entry.command and (text := log.read().decode(errors="replace").strip()):
                return f"Its log, {path}, ends: {text.splitlines()[-1].strip()[:300]}"
        return ""

    def close(self, hurry: bool) -> None:
        family = [each for process in self._processes for each in with_descendants(process)]
        self.ended.cancel()
        wait_for_exit(family, _EXIT_SECONDS)
        end_each(family, psutil.Process.terminate)
        wait_for_exit(family, _HURRIED_SECONDS if hurry else _CLEAN_UP_SECONDS)
        end_each(family, psutil.Process.kill)
        self._stack.close()

    async def _hold(self) -> None:
        async def heard(message: object) -> None:
            if isinstance(message, Exception) and self._entry.command:
                self._on_noise()

        async with AsyncExitStack() as stack:
            client = mcp.Client(
                nullcontext(await (self._spawn(stack) if self._entry.command else self._dial(stack))),
                client_info=mcp.Implementation(name="localchat", version=__version__),
                message_handler=heard,
                cache=None,
                validate_tool_results=False,  # a model can read a result that breaks its schema
            )
            self._client = await stack.enter_async_context(client)
            self.tools.set_result(await self._list_tools())
            await anyio.sleep_forever()

    async def _spawn(self, stack: AsyncExitStack) -> Any:
        entry, mark = self._entry, os.urandom(8).hex()
        log = stack.enter_context(TextIOWrapper(open_log(self._log_name)))
        self._log_start = log.tell()
        env = {**os.environ, **entry.env, _MARK: mark}
        parameters = mcp.StdioServerParameters(command=entry.command, args=list(entry.args), env=env, cwd=entry.cwd)
        streams = await stack.enter_async_context(stdio_client(parameters, log))
        self._processes = [child for child in psutil.Process().children() if _has_mark(child, mark)]
        return streams

    async def _dial(self, stack: AsyncExitStack) -> Any:
        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self.http_status = response.status_code

        entry = self._entry
        if entry.is_sse:
            return await stack.enter_async_context(sse_client(entry.url, entry.headers, entry.seconds))
        is_local = httpx2.URL(entry.url).host in ("localhost", "127.0.0.1", "::1")  # no proxy could reach it
        http = httpx2.AsyncClient(
            headers=entry.headers, timeout=None, trust_env=not is_local, event_hooks={"response": [note]}
        )
        await stack.enter_async_context(http)
        transport = streamable_http_client(entry.url, http_client=http, max_sse_event_size=MAX_INPUT_BYTES)
        return await stack.enter_async_context(transport)

    async def _list_tools(self) -> list[Tool]:
        tools: dict[str, Tool] = {}
        cursor, has_more = None, self._client.server_capabilities.tools is not None
        while has_more:
            page = await self._client.list_tools(cursor=cursor)
            tools |= {tool.name: Tool(tool.name, tool.description or "", tool.input_schema) for tool in page.tools}
            has_more = bool(cursor := page.next_cursor)
        return list(tools.values())


def _has_mark(process: psutil.Process, mark: str) -> bool:
    with suppress(psutil.Error):
        return process.environ().get(_MARK) == mark
    return False
