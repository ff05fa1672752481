"""Anthropic's /v1/messages and /v1/messages/count_tokens."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct, structs

from localchat.engine.protocol import Generate, Work
from localchat.errors import UsageError
from localchat.messages import Context, Done, Message, Positive, Reasoning, Text, Tokens, Tool, ToolCall
from localchat.wire.adapter import Adapter, Block, BlockStreamAdapter, extension
from localchat.wire.content import RequestPart, message_of
from localchat.wire.errors import ApiError, unsupported
from localchat.wire.fields import Body, Format, Json, Stops, refuse_given, tool_of
from localchat.wire.sse import named_sse

_NOT_CONTENT = ("tool_use", "tool_result", "thinking", "redacted_thinking")
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


class ContentBlock(RequestPart, frozen=True):
    id: str = ""
    name: str = ""
    input: Json | None = None
    tool_use_id: str = ""
    content: str | list[RequestPart] | None = None


class AnthropicMessage(Struct, frozen=True):
    role: Literal["system", "user", "assistant"]
    content: str | list[ContentBlock]

    def as_messages(self) -> Iterator[Message]:
        blocks = [ContentBlock(text=self.content)] if isinstance(self.content, str) else self.content
        said = message_of(self.role, (block for block in blocks if block.type not in _NOT_CONTENT))
        results = [block for block in blocks if block.type == "tool_result"]
        uses = [block for block in blocks if block.type == "tool_use" and self.role == "assistant"]
        for result in results:
            yield message_of("tool", result.content, tool_call_id=result.tool_use_id)
        if said.parts() or uses or not results:
            calls = (ToolCall(use.id, use.name, msgspec.json.encode(use.input or {}).decode()) for use in uses)
            yield structs.replace(said, tool_calls=tuple(calls))


class ToolSpec(Struct, frozen=True):
    type: str | None = None
    name: str | None = None
    description: str | None = None
    input_schema: Json | None = None

    def as_tool(self) -> Tool:
        if self.type not in (None, "custom"):
            raise unsupported(f"tools of type `{self.type}`", "Describe the tool with an `input_schema`.")
        return tool_of(self.name, self.description, self.input_schema)


class ToolChoice(Struct, frozen=True):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class ThinkingConfig(Struct, frozen=True):
    type: str = "disabled"
    budget_tokens: Positive | None = None


class OutputConfig(Struct, frozen=True):
    format: Format | None = None


class MessagesBody(Body, frozen=True, kw_only=True):
    messages: list[AnthropicMessage]
    system: str | list[RequestPart] | None = None
    max_tokens: Positive | None = None
    stop_sequences: Stops | None = None
    tools: list[ToolSpec] | None = None
    tool_choice: ToolChoice | None = None
    thinking: ThinkingConfig | None = None
    output_config: OutputConfig | None = None
    # Known, and refused.
    mcp_servers: Any = None
    container: Any = None

    def request_fields(self) -> dict[str, Any]:
        refuse_given(self, "mcp_servers", "container")
        if not self.messages:
            raise UsageError("The request has no `messages`.", "Send at least one.")
        choice, thinking = self.tool_choice or ToolChoice(), self.thinking or ThinkingConfig()
        system = [message_of("system", self.system)] if self.system else []
        return {
            "messages": (*system, *(message for turn in self.messages for message in turn.as_messages())),
            "tools": tuple(tool.as_tool() for tool in self.tools or ()),
            "tool_choice": "required" if choice.type in ("any", "tool") else choice.type,
            "tool_name": choice.name if choice.type == "tool" else None,
            "parallel_tool_calls": not choice.disable_parallel_tool_use,
            "schema": self.output_config and self.output_config.format and self.output_config.format.as_schema(),
            "max_tokens": self.max_tokens,
            "stop": tuple(self.stop_sequences or ()),
            "think": thinking.type != "disabled",
            "think_budget": thinking.budget_tokens,
        }


class CountTokens(Adapter[MessagesBody]):
    body_type = MessagesBody

    def build_work(self) -> list[Work]:
        return self.tokenization(**self.body.request_fields())

    def response(self) -> Json:
        return {"input_tokens": len(self.answers[0].last(Tokens).ids)}


class Messages(BlockStreamAdapter[MessagesBody]):
    body_type = MessagesBody

    def build_work(self) -> list[Work]:
        request = self.request(**self.body.request_fields())
        if request.messages[-1].role == "assistant":
            raise unsupported("prefill (a last message from the assistant)", "End the messages with the user's.")
        return [Generate(0, request)]

    def response(self) -> Json:
        done = self.answers[0].last(Done)
        content = [_block(block) for block in self.answers[0].blocks() or [Text("")]]
        return self._message(content) | _ending(done) | {"usage": _usage(done)} | extension(done)

    def stream_start(self) -> bytes:
        tokens = sum(context.prompt_tokens for context in self.answers[0].all(Context)[-1:])
        unfinished = {"stop_reason": None, "stop_sequence": None, "usage": {"input_tokens": tokens, "output_tokens": 0}}
        return named_sse({"type": "message_start", "message": self._message([]) | unfinished})

    def open_block(self, at: int, first: Block) -> bytes:
        empty = ToolCall(first.id, first.name, "{}") if isinstance(first, ToolCall) else type(first)("")
        return named_sse({"type": "content_block_start", "index": at, "content_block": _block(empty)})

    def grow_block(self, at: int, part: Block) -> bytes:
        if isinstance(part, Text):
            delta = {"type": "text_delta", "text": part.text}
        elif isinstance(part, Reasoning):
            delta = {"type": "thinking_delta", "thinking": part.text}
        else:
            delta = {"type": "input_json_delta", "partial_json": part.arguments}
        return named_sse({"type": "content_block_delta", "index": at, "delta": delta})

    def close_block(self, at: int, block: Block) -> bytes:
        return named_sse({"type": "content_block_stop", "index": at})

    def stream_end(self) -> bytes:
        done = self.answers[0].last(Done)
        delta = {"type": "message_delta", "delta": _ending(done), "usage": _usage(done)} | extension(done)
        return named_sse(delta) + named_sse({"type": "message_stop"})

    def stream_error(self, error: ApiError) -> bytes:
        return named_sse(error.as_anthropic())

    def _message(self, content: list[Json]) -> Json:
        return {"id": f"msg_{self.id}", "type": "message", "role": "assistant", "model": self.model, "content": content}


def _block(block: Block) -> Json:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    if isinstance(block, Reasoning):
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    return {"type": "tool_use", "id": block.id, "name": block.name, "input": msgspec.Raw(block.arguments)}


def _ending(done: Done) -> Json:
    stop = done.stop if done.finish_reason == "stop" else None
    return {"stop_reason": "stop_sequence" if stop else _STOP_REASONS[done.finish_reason], "stop_sequence": stop}


def _usage(done: Done) -> Json:
    return {"input_tokens": done.usage.prompt_tokens, "output_tokens": done.usage.completion_tokens}
