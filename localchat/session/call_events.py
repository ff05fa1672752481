"""What a turn tells its front about tool calls. Cheap to import."""

from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from localchat.chats.records import CallStatus

if TYPE_CHECKING:
    from concurrent.futures import Future

Answer = Literal["once", "always", "no"]


class ApprovalWanted(Struct, frozen=True):
    """The turn waits until the front has set `answer`. It cancels that if it is stopped first."""

    server: str
    name: str
    arguments: dict[str, Any]
    host: str  # where the result will go, if it leaves this machine
    answer: "Future[Answer]"


class CallStarted(Struct, frozen=True):
    server: str
    name: str
    arguments: dict[str, Any]


class CallEnded(Struct, frozen=True):
    """Also an item of `tool_calls` in `ask --json`."""

    server: str  # "" if the model named a tool that none has
    name: str
    arguments: dict[str, Any]
    result: str
    status: CallStatus


CallEvent = ApprovalWanted | CallStarted | CallEnded
