"""OpenAI's /v1/chat/completions."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from localchat.engine.protocol import Work
from localchat.errors import UsageError
from localchat.messages import (
    Alternatives,
    Done,
    Logprobs,
    Message,
    Positive,
    Reasoning,
    Text,
    TokenLogprob,
    Tool,
    ToolCall,
)
from localchat.wire.base import (
    Answer,
    Block,
    Json,
    Part,
    refuse_given,
    require_function,
    text_of,
    tool_of,
    wants_thought,
)
from localchat.wire.errors import unsupported
from localchat.wire.openai.choices import Choices, ChoicesBody

ToolChoice = Literal["auto", "none", "required"]


class Function(Struct, frozen=True):
    name: str
    description: str | None = None
    parameters: Json | None = None
    arguments: str | Json | None = None


class Wrapped(Struct, frozen=True):
    """A tool, a call to one, or the choice of one."""

    type: str | None = None
    id: str | None = None
    function: Function | None = None

    def unwrap(self) -> Function:
        require_function(self.type)
        if self.function is None:
            raise UsageError("A tool, tool call or tool choice lacks its `function`.", "Add it.")
        return self.function

    def as_tool(self) -> Tool:
        function = self.unwrap()
        return tool_of(function.name, function.description, function.parameters)

    def as_call(self) -> ToolCall:
        function = self.unwrap()
        arguments = function.arguments or "{}"
        text = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
        return ToolCall(self.id or "", function.name, text)


class ChatMessage(Struct, frozen=True):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    tool_calls: list[Wrapped] | None = None
    tool_call_id: str | None = None

    def as_message(self) -> Message:
        calls = tuple(call.as_call() for call in self.tool_calls or ()) if self.role == "assistant" else ()
        role = "system" if self.role == "developer" else self.role
        return Message(role, text_of(self.content), calls, self.tool_call_id or "")


class TemplateOptions(Struct, frozen=True):
    enable_thinking: bool | None = None


class Effort(Struct, frozen=True):
    effort: str | None = None


class ChatBody(ChoicesBody, frozen=True, kw_only=True):
    messages: list[ChatMessage] | None = None
    max_completion_tokens: Positive | None = None
    tools: list[Wrapped] | None = None
    tool_choice: ToolChoice | Wrapped | None = None
    parallel_tool_calls: bool | None = None
    logprobs: bool | None = None
    top_logprobs: Alternatives | None = None
    reasoning_effort: str | None = None
    reasoning: Effort | None = None
    chat_template_kwargs: TemplateOptions | None = None
    think: bool | None = None
    think_budget: Positive | None = None
    # Known, and refused.
    modalities: list[str] | None = None
    audio: Any = None
    functions: Any = None
    web_search_options: Any = None
    continue_final_message: Any = None

    def prompt_fields(self) -> dict[str, Any]:
        """The fields of a Request that shape its prompt."""
        if not self.messages:
            raise UsageError("The request has no `messages`.", "Send at least one.")
        switches = (
            self.think,
            self.chat_template_kwargs and self.chat_template_kwargs.enable_thinking,
            wants_thought(self.reasoning_effort),
            self.reasoning and wants_thought(self.reasoning.effort),
        )
        choice = self.tool_choice or "auto"
        return {
            "messages": tuple(message.as_message() for message in self.messages),
            "tools": tuple(tool.as_tool() for tool in self.tools or ()),
            "tool_choice": choice if isinstance(choice, str) else "required",
            "tool_name": None if isinstance(choice, str) else choice.unwrap().name,
            "think": next((switch for switch in switches if switch is not None), False),
        }


class ChatCompletions(Choices[ChatBody]):
    body_type = ChatBody
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def read(self) -> list[Work]:
        body = self.body
        refuse_given(body, "audio", "web_search_options", "continue_final_message")
        refuse_given(body, "functions", advice="Send them as `tools`.")
        if others := set(body.modalities or ()) - {"text"}:
            raise unsupported(f"`{min(others)}` among the `modalities`", "Its models write only text.")
        return self.generations(
            max_tokens=body.max_completion_tokens or body.max_tokens,
            parallel_tool_calls=body.parallel_tool_calls is not False,
            logprobs=(body.top_logprobs or 0) if body.logprobs else None,
            think_budget=body.think_budget,
            **body.prompt_fields(),
        )

    def choice(self, index: int, answer: Answer) -> Json:
        text, calls = answer.text(), answer.all(ToolCall)
        message: Json = {"role": "assistant", "content": text or (None if calls else ""), "refusal": None}
        if reasoning := answer.text(Reasoning):
            message["reasoning_content"] = reasoning
        if calls:
            message["tool_calls"] = [_call(call) for call in calls]
        return {"message": message, "logprobs": _logprobs(answer.all(Logprobs)) if self.body.logprobs else None}

    def opening(self) -> bytes:
        role = {"delta": {"role": "assistant", "content": ""}}
        return b"".join(self.choice_chunk(index, role) for index in range(len(self.answers)))

    def chunk(self, index: int, event: Block | Done) -> bytes:
        if isinstance(event, Text):
            delta: Json = {"content": event.text}
        elif isinstance(event, Reasoning):
            delta = {"reasoning_content": event.text}
        elif isinstance(event, ToolCall):
            delta = {"tool_calls": [{"index": len(self.answers[index].all(ToolCall)) - 1, **_call(event)}]}
        else:
            delta = {}
        waiting = self.answers[index].logprobs_of_last()
        fields = {"delta": delta, "logprobs": _logprobs(waiting) if waiting else None}
        return self.choice_chunk(index, fields, event if isinstance(event, Done) else None)


def _call(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _logprobs(events: list[Logprobs]) -> Json:
    content = [_chance(event.chosen) | {"top_logprobs": [_chance(other) for other in event.top]} for event in events]
    return {"content": content, "refusal": None}


def _chance(chance: TokenLogprob) -> Json:
    return {"token": chance.token.decode(errors="replace"), "logprob": chance.logprob, "bytes": list(chance.token)}
