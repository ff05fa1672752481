"""A turn's tool calls: each needs the user's word, and each gets a result."""

import json
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import msgspec

from localchat.chats.records import CallStatus, SavedMessage, ToolRun
from localchat.messages import ModelSpec, Notice, Progress, Tool, ToolCall
from localchat.session.call_events import Answer, ApprovalWanted, CallEnded, CallEvent, CallStarted
from localchat.session.seeing import is_known_to_see
from localchat.session.session import Session
from localchat.session.state import host_of
from localchat.text import tool_label
from localchat.tools.base import ToolError, ToolOutput
from localchat.tools.toolbox import Offered, bounded

MAX_CALLS = 20  # for one question
_POLL_SECONDS = 0.05
_DENIED = "The user did not allow this call. Do not try it again."
_STOPPED = "The user stopped the reply before this call was run."
_NO_MORE = "This call was not run, and no other will be. Answer with what you have."


def matches(pattern: str, tool: Offered) -> bool:
    """Only `*` is special. A server's name counts in any case, as it does elsewhere."""
    server, dot, name = pattern.partition(".")
    parts = [".*".join(map(re.escape, part.split("*"))) for part in (server, name)]
    return re.fullmatch(f"(?i:{parts[0]}){re.escape(dot)}{parts[1]}", tool.label, re.DOTALL) is not None


def argument_lines(arguments: dict[str, Any]) -> list[str]:
    """For the user to judge a call by. The shortest come first, so that no long one can push them out of view."""
    lines = []
    for key, value in sorted(arguments.items(), key=lambda pair: len(str(pair[1]))):
        name = json.dumps(key, ensure_ascii=False)[1:-1]
        if isinstance(value, str) and "\n" in value and "\r" not in value:
            lines += [f"{name}:", *(f"  │ {row}" for row in value.split("\n"))]
        else:
            lines.append(f"{name}: {json.dumps(value, ensure_ascii=False)}")
    return lines


class ToolRunner:
    """For one question. It starts the servers that the chat has turned on."""

    def __init__(
        self,
        session: Session,
        model: ModelSpec,
        cancelled: threading.Event,
        emit: Callable[[CallEvent | Notice | Progress], None],
    ) -> None:
        host, self._sees = host_of(model), is_known_to_see(model)
        self._session, self._host, self._cancelled, self._emit = session, host, cancelled, emit
        offered = session.toolbox.open(session.state.tools, cancelled, emit)
        self._by_name = {each.tool.name: each for each in offered}
        self._calls = 0
        self._refused: list[tuple[str, object]] = []  # names and arguments
        self.spent = ""  # why no more calls may be made, as a clause
        sent = Notice(f"The results of tools will be sent to {host}, where the model runs.", once=True)
        if offered and host and session.is_news(sent):
            emit(sent)
        for pattern in session.allow:
            if offered and not any(matches(pattern, each) for each in offered):
                emit(Notice(f"--allow {pattern} matches no tool. There are: {', '.join(t.label for t in offered)}."))

    @property
    def tools(self) -> tuple[Tool, ...]:
        return tuple(each.tool for each in self._by_name.values())

    def answer(self, call: ToolCall) -> SavedMessage:
        """The call's result, whether it ran or not."""
        tool, arguments = self._by_name.get(call.name), _arguments(call)
        server, name = (tool.server, tool.name) if tool else ("", call.name)
        output, status = self._outcome(call, tool, arguments)
        self._calls += 1
        if self._calls == MAX_CALLS:
            self.spent = f"has made {MAX_CALLS} tool calls, the limit for one question"
        result, images = bounded(output, tool_label(server, name), self._emit)
        self._emit(CallEnded(server, name, arguments or {}, result, status))
        return SavedMessage("tool", result, images=images, tool_call_id=call.id, run=ToolRun(server, name, status))

    def _outcome(
        self, call: ToolCall, tool: Offered | None, arguments: dict[str, Any] | None
    ) -> tuple[ToolOutput, CallStatus]:
        if (call.name, arguments) in self._refused:
            self.spent = "repeated a call that was denied"
        if self._cancelled.is_set() or self.spent:
            return ToolOutput(_STOPPED if self._cancelled.is_set() else _NO_MORE), "denied"
        if tool is None:
            return _failed(f"There is no tool {call.name}. Choose from: {', '.join(self._by_name)}.")
        if arguments is None:
            return _failed("The arguments must be a JSON object.")
        if not self._is_allowed(tool, arguments) or self._cancelled.is_set():
            self._refused.append((call.name, arguments))
            return ToolOutput(_STOPPED if self._cancelled.is_set() else _DENIED), "denied"
        self._emit(CallStarted(tool.server, tool.name, arguments))
        try:
            return self._session.toolbox.call(tool, arguments, self._cancelled, self._emit, self._sees), "done"
        except ToolError as error:
            return _failed(error.cause)

    def _is_allowed(self, tool: Offered, arguments: dict[str, Any]) -> bool:
        session = self._session
        if (tool.server, tool.name) in session.always or any(matches(pattern, tool) for pattern in session.allow):
            return True
        answer: Future[Answer] = Future()
        self._emit(ApprovalWanted(tool.server, tool.name, arguments, self._host, answer))
        while not wait([answer], _POLL_SECONDS).done:
            if self._cancelled.is_set() and answer.cancel():
                return False
        if answer.result() == "always":
            session.always.add((tool.server, tool.name))
        return answer.result() in ("once", "always")


def _failed(cause: str) -> tuple[ToolOutput, CallStatus]:
    return ToolOutput(f"Error: {cause}"), "failed"


def _arguments(call: ToolCall) -> dict[str, Any] | None:
    """A remote engine's are not held to any schema."""
    try:
        return msgspec.json.decode(call.arguments or "{}", type=dict[str, Any])
    except (ValueError, RecursionError):
        return None
