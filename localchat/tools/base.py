"""What every tool server offers."""

import threading
from typing import Any, NamedTuple, Protocol

from localchat.errors import LocalchatError
from localchat.messages import Image, Tool

MAX_RESULT_CHARS = 1_000_000


class ToolError(LocalchatError):
    """A call failed. The model is given the cause, as the call's result."""

    code = "tool_error"


class ServerError(ToolError):
    """The fault is the server's and not the call's, so the user is told too."""


class ToolOutput(NamedTuple):
    text: str
    images: tuple[Image, ...] = ()  # placed in `text`


class ToolServer(Protocol):
    """Safe on any thread. Its methods block, and raise a ToolError soon after `cancelled` is set."""

    def tools(self, cancelled: threading.Event) -> list[Tool]: ...

    def call(self, name: str, arguments: dict[str, Any], cancelled: threading.Event, sees: bool = False) -> ToolOutput:
        """Unless the model `sees`, each image is replaced by a note."""

    def close(self, hurry: bool = False) -> None:
        """With `hurry`, localchat itself is about to end."""
