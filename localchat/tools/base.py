"""What every tool server offers."""

import threading
from typing import Any, Protocol

from localchat.errors import LocalchatError
from localchat.messages import Tool

MAX_RESULT_CHARS = 1_000_000


class ToolError(LocalchatError):
    """A call failed. The model is given the cause, as the call's result."""

    code = "tool_error"


class ServerError(ToolError):
    """The fault is the server's and not the call's, so the user is told too."""


class ToolServer(Protocol):
    """Safe on any thread. Its methods block, and raise a ToolError soon after `cancelled` is set."""

    def tools(self, cancelled: threading.Event) -> list[Tool]: ...

    def call(self, name: str, arguments: dict[str, Any], cancelled: threading.Event) -> str: ...

    def close(self, hurry: bool = False) -> None:
        """With `hurry`, localchat itself is about to end."""
