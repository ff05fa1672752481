"""An OpenAI chat message, with its content parts and tool calls.

`ChatMessage` reads whatever other programs log, and never refuses a part or a call for its type. `RequestMessage`
narrows it to what a model can be given.
"""

import json
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct, structs

from localchat.errors import UsageError
from localchat.messages import Message, Tool, ToolCall
from localchat.wire.fields import Json, Part, RequestPart, require_function, text_of, tool_of


class Function(Struct, frozen=True):
    name: str
    arguments: str | Json | None = "{}"


class FunctionCall(Struct, frozen=True):
    id: str | None = ""
    function: Function | None = None

    def as_call(self) -> ToolCall:
        if self.id is None or self.function is None or (arguments := self.function.arguments) is None:
            raise ValueError("a tool call has no `function`, or null as its `id` or `arguments`")
        return ToolCall(self.id, self.function.name, arguments if isinstance(arguments, str) else json.dumps(arguments))


class ChatMessage(Struct, frozen=True):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | Sequence[Part | str] | None = None
    reasoning_content: str | None = None
    tool_calls: Sequence[FunctionCall] | None = None
    tool_call_id: str | None = None

    def as_message(self) -> Message:
        calls = self._calls()
        role = "system" if self.role == "developer" else "tool" if self.role == "function" else self.role
        return Message(role, self._text(), calls, self.tool_call_id or "")

    def _calls(self) -> tuple[ToolCall, ...]:
        return tuple(call.as_call() for call in self.tool_calls or ())

    def _text(self) -> str:
        """A part that is not text, such as an image, leaves a mark."""
        parts = [self.content] if isinstance(self.content, str) else self.content or ()
        typed = (Part(text=part) if isinstance(part, str) else part for part in parts)
        return "\n".join(f"[{part.type} left out]" if part.text is None else part.text for part in typed)


class RequestFunction(Function, frozen=True):
    description: str | None = None
    parameters: Json | None = None


class FunctionTool(FunctionCall, frozen=True):
    """In a request: a tool, a call to one, or the choice of one."""

    type: str | None = None
    function: RequestFunction | None = None

    def checked(self) -> RequestFunction:
        require_function(self.type)
        if self.function is None:
            raise UsageError("A tool, tool call or tool choice has no `function`.", "Add it.")
        return self.function

    def as_tool(self) -> Tool:
        function = self.checked()
        return tool_of(function.name, function.description, function.parameters)

    def as_call(self) -> ToolCall:
        function = self.checked()
        arguments = function.arguments or "{}"
        text = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
        return ToolCall(self.id or "", function.name, text)


class RequestMessage(ChatMessage, frozen=True):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[RequestPart] | None = None
    reasoning_content: Any = None  # clients send it back, and it is ignored
    tool_calls: list[FunctionTool] | None = None

    def _calls(self) -> tuple[ToolCall, ...]:
        return super()._calls() if self.role == "assistant" else ()

    def _text(self) -> str:
        return text_of(self.content)


def write_message(message: Message) -> Json:
    fields: Json = {"role": message.role, "content": message.content}
    if message.tool_calls:
        fields["tool_calls"] = [write_call(call) for call in message.tool_calls]
    if message.role == "tool":
        fields["tool_call_id"] = message.tool_call_id
    return fields


def write_call(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def write_tool(tool: Tool) -> Json:
    return {"type": "function", "function": structs.asdict(tool)}
