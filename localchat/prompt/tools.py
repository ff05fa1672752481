"""Gets tools, calls and results into the prompt, whatever the model's template does with them."""

import json
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs

from localchat.errors import LocalchatError
from localchat.messages import Message, Tool, ToolCall
from localchat.prompt.template import ChatTemplate, arguments_object
from localchat.prompt.tool_syntax import TAGGED, syntax_of

_INSTRUCTIONS = """You can call these tools:
<tools>
{tools}
</tools>
To call one, write its name and arguments as JSON between tags:
<tool_call>
{{"name": "tool_name", "arguments": {{"argument": "value"}}}}
</tool_call>
Its result will come between <tool_response> tags."""
_PROBE_TOOL = Tool("probe_tool", "A probe.", {"type": "object", "properties": {"text": {"type": "string"}}})


class ToolFormat:
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        one, two = self._probe(calls=1), self._probe(calls=2)
        offer = self._probe(calls=0)
        own = syntax_of(one, (_PROBE_TOOL.name, {"text": "argument 0"}))
        # A template that teaches a syntax which we cannot read is not given the tools: the generic form is used.
        self._shows_tools = _PROBE_TOOL.name in offer and bool(
            own or (TAGGED.opener in offer and "argument 0" not in one)
        )
        self._shows_calls = self._shows_tools and own is not None
        self._shows_results = self._shows_tools and "result 0" in one
        self._shows_parallel = "argument 1" in two
        self.syntax = own if own and self._shows_tools else TAGGED

    def _probe(self, calls: int) -> str:
        made = tuple(ToolCall(f"{n:09}", _PROBE_TOOL.name, f'{{"text": "argument {n}"}}') for n in range(calls))
        results = [Message("tool", f"result {n}", tool_call_id=call.id) for n, call in enumerate(made)]
        messages = [Message("user", "question"), *([Message("assistant", "", made), *results] if calls else [])]
        try:
            return self._template.render(messages, [_PROBE_TOOL])
        except LocalchatError:  # the sandbox too may refuse only what a template does with tools
            return ""

    def prepare(self, messages: Sequence[Message], tools: Sequence[Tool]) -> tuple[list[Message], Sequence[Tool]]:
        """What to give the template. What it would lose is written out as text, in a generic form."""
        tools = [structs.replace(tool, parameters=_with_properties(tool.parameters)) for tool in tools]
        prepared = [_with_short_ids(message) for message in messages]
        if not self._shows_calls:
            prepared = [_calls_as_text(message) for message in prepared]
        elif not self._shows_parallel:
            prepared = list(_one_call_at_a_time(prepared))
        if not self._shows_results:
            prepared = [_result_as_text(message) for message in prepared]
        if self._shows_tools or not tools:
            return prepared, tools
        listed = "\n".join(json.dumps(structs.asdict(tool), ensure_ascii=False) for tool in tools)
        system = [prepared.pop(0).content] if prepared[0].role == "system" else []
        return [Message("system", "\n\n".join([*system, _INSTRUCTIONS.format(tools=listed)])), *prepared], ()


def _with_properties(parameters: dict[str, Any]) -> dict[str, Any]:
    """Templates loop over them without looking, even for a tool that takes no arguments."""
    return parameters if "properties" in parameters else {"type": "object", **parameters, "properties": {}}


def _with_short_ids(message: Message) -> Message:
    """Mistral's templates refuse an id that is not nine letters and digits."""
    if not message.tool_calls and message.role != "tool":
        return message
    calls = tuple(structs.replace(call, id=_short(call.id)) for call in message.tool_calls)
    return structs.replace(message, tool_calls=calls, tool_call_id=_short(message.tool_call_id))


def _short(call_id: str) -> str:
    return f"{zlib.crc32(call_id.encode()):09x}"


def _calls_as_text(message: Message) -> Message:
    if not message.tool_calls:
        return message
    calls = ({"name": call.name, "arguments": arguments_object(call.arguments)} for call in message.tool_calls)
    texts = [f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>" for call in calls]
    return Message(message.role, "\n".join(filter(None, [message.content, *texts])))


def _result_as_text(message: Message) -> Message:
    if message.role != "tool":
        return message
    return Message("user", f"<tool_response>\n{message.content}\n</tool_response>")


def _one_call_at_a_time(messages: list[Message]) -> Iterator[Message]:
    waiting: dict[str, ToolCall] = {}
    for message in messages:
        if len(message.tool_calls) > 1:
            waiting = {call.id: call for call in message.tool_calls}
            continue
        if message.role == "tool" and message.tool_call_id in waiting:
            yield Message("assistant", "", (waiting.pop(message.tool_call_id),))
        yield message
