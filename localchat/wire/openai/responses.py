"""OpenAI's /v1/responses, without its stored state."""

import itertools
from typing import Any, Literal

from msgspec import Struct, structs

from localchat.engine.protocol import Generate, Work
from localchat.errors import UsageError
from localchat.messages import Done, Message, Positive, Reasoning, Text, ToolCall
from localchat.wire.adapter import Block, BlockStreamAdapter, extension
from localchat.wire.content import RequestPart, message_of
from localchat.wire.errors import ApiError, unsupported
from localchat.wire.fields import Body, Effort, Format, Json, ToolMode, refuse_given, require_function, tool_of
from localchat.wire.sse import named_sse

_STATELESS = "The API server stores nothing: send the whole conversation as `input`."


class InputItem(Struct, frozen=True):
    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[RequestPart] | None = None
    call_id: str = ""
    name: str | None = None
    arguments: Any = None
    output: str | list[RequestPart] | None = None


class FlatTool(Struct, frozen=True, omit_defaults=True):
    """A tool, or the choice of one."""

    type: str
    name: str | None = None
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None

    def checked(self) -> "FlatTool":
        require_function(self.type)
        return self


class TextOptions(Struct, frozen=True):
    format: Format | None = None


class ResponsesBody(Body, frozen=True, kw_only=True):
    input: str | list[InputItem] | None = None
    instructions: str | None = None
    max_output_tokens: Positive | None = None
    tools: list[FlatTool] | None = None
    tool_choice: ToolMode | FlatTool | None = None
    parallel_tool_calls: bool | None = None
    text: TextOptions | None = None
    reasoning: Effort | None = None
    metadata: Json | None = None
    # Known, and refused.
    previous_response_id: Any = None
    conversation: Any = None
    prompt: Any = None
    background: Any = None
    top_logprobs: Any = None


class Responses(BlockStreamAdapter[ResponsesBody]):
    body_type = ResponsesBody

    def build_work(self) -> list[Work]:
        body, choice = self.body, self.body.tool_choice or "auto"
        refuse_given(body, "previous_response_id", "conversation", "prompt", hint=_STATELESS)
        refuse_given(body, "background", "top_logprobs")
        if body.input is None or body.input == []:
            raise UsageError("The request has no `input`.", "Send a text, or a list of messages.")
        self._numbers = itertools.count()
        items = [InputItem(role="user", content=body.input)] if isinstance(body.input, str) else body.input
        request = self.request(
            messages=_messages(body.instructions, items),
            tools=tuple(tool_of(tool.checked().name, tool.description, tool.parameters) for tool in body.tools or ()),
            tool_choice=choice if isinstance(choice, str) else "required",
            tool_name=None if isinstance(choice, str) else choice.checked().name,
            parallel_tool_calls=body.parallel_tool_calls is not False,
            schema=body.text and body.text.format and body.text.format.as_schema(),
            max_tokens=body.max_output_tokens,
            think=bool(body.reasoning and body.reasoning.thinking_enabled()),
        )
        return [Generate(0, request)]

    def response(self) -> Json:
        done, blocks = self.answers[0].last(Done), self.answers[0].blocks() or [Text("")]
        usage, cut_short = done.usage, done.finish_reason == "length"
        return self._response("incomplete" if cut_short else "completed") | {
            "output": [self._item(at, block) for at, block in enumerate(blocks)],
            "incomplete_details": {"reason": "max_output_tokens"} if cut_short else None,
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
                "output_tokens": usage.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
                "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            },
            **extension(done),
        }

    def stream_start(self) -> bytes:
        response = self._response("in_progress")
        return self._event("created", response=response) + self._event("in_progress", response=response)

    def open_block(self, at: int, first: Block) -> bytes:
        empty: Json = {"arguments": ""} if isinstance(first, ToolCall) else {"content": []}
        item = self._item(at, first) | empty | {"status": "in_progress"}
        added = self._event("output_item.added", output_index=at, item=item)
        if isinstance(first, ToolCall):
            return added
        return added + self._event("content_part.added", part=_part(type(first)("")), **self._place(at, first))

    def grow_block(self, at: int, part: Block) -> bytes:
        delta = part.arguments if isinstance(part, ToolCall) else part.text
        return self._content_event("delta", at, part, delta=delta)

    def close_block(self, at: int, block: Block) -> bytes:
        if isinstance(block, ToolCall):
            data = self._content_event("done", at, block, name=block.name, arguments=block.arguments)
        else:
            data = self._content_event("done", at, block, text=block.text)
            data += self._event("content_part.done", part=_part(block), **self._place(at, block))
        return data + self._event("output_item.done", output_index=at, item=self._item(at, block))

    def stream_end(self) -> bytes:
        empty = b"" if self.answers[0].blocks() else self.open_block(0, Text("")) + self.close_block(0, Text(""))
        response = self.response()
        return empty + self._event(response["status"], response=response)

    def stream_error(self, error: ApiError) -> bytes:
        # The SDK raises on the nested error; other clients read the flat one, or wait for the response's end.
        body = error.as_openai()
        flat = named_sse(body["error"] | body | {"type": "error", "sequence_number": next(self._numbers)})
        failed = self._response("failed") | {"error": {"code": "server_error", "message": str(error)}}
        return flat + self._event("failed", response=failed)

    def _response(self, status: str) -> Json:
        body = self.body
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self.created,
            "status": status,
            "model": self.model,
            "output": [],
            "error": None,
            "incomplete_details": None,
            "store": False,
            "tools": body.tools or [],
            "tool_choice": body.tool_choice or "auto",
            "parallel_tool_calls": body.parallel_tool_calls is not False,
            "metadata": body.metadata or {},
            **{name: getattr(body, name) for name in ("instructions", "max_output_tokens", "temperature", "top_p")},
        }

    def _item(self, at: int, block: Block) -> Json:
        item = {"id": self._item_id(at, block), "status": "completed"}
        if isinstance(block, ToolCall):
            return {
                "type": "function_call",
                "call_id": block.id,
                "name": block.name,
                "arguments": block.arguments,
            } | item
        if isinstance(block, Reasoning):
            return {"type": "reasoning", "summary": [], "content": [_part(block)], **item}
        return {"type": "message", "role": "assistant", "content": [_part(block)], **item}

    def _item_id(self, at: int, block: Block) -> str:
        return f"{'fc' if isinstance(block, ToolCall) else 'msg' if isinstance(block, Text) else 'rs'}_{self.id}{at}"

    def _place(self, at: int, block: Block) -> Json:
        within = {} if isinstance(block, ToolCall) else {"content_index": 0}
        return {"item_id": self._item_id(at, block), "output_index": at, **within}

    def _content_event(self, step: str, at: int, block: Block, **fields: Any) -> bytes:
        if isinstance(block, Text):
            return self._event(f"output_text.{step}", logprobs=[], **fields, **self._place(at, block))
        kind = "reasoning_text" if isinstance(block, Reasoning) else "function_call_arguments"
        return self._event(f"{kind}.{step}", **fields, **self._place(at, block))

    def _event(self, kind: str, **fields: Any) -> bytes:
        return named_sse({"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields})


def _part(block: Text | Reasoning) -> Json:
    if isinstance(block, Reasoning):
        return {"type": "reasoning_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}


def _messages(instructions: str | None, items: list[InputItem]) -> tuple[Message, ...]:
    messages = [Message("system", instructions)] if instructions else []
    for item in items:
        if item.type == "message":
            if item.role is None:
                raise UsageError("A message in `input` has no `role`.", "Add it.")
            messages.append(message_of("system" if item.role == "developer" else item.role, item.content))
        elif item.type == "function_call":
            if not item.name or not isinstance(item.arguments, str):
                raise UsageError(
                    "A function_call in `input` is not complete.", "Give it a `name`, and `arguments` as a JSON string."
                )
            turn = messages.pop() if messages and messages[-1].role == "assistant" else Message("assistant")
            call = ToolCall(item.call_id, item.name, item.arguments)
            messages.append(structs.replace(turn, tool_calls=(*turn.tool_calls, call)))
        elif item.type == "function_call_output":
            messages.append(message_of("tool", item.output, tool_call_id=item.call_id))
        elif item.type != "reasoning":
            raise unsupported(
                f"`{item.type}` in `input`", _STATELESS if item.type == "item_reference" else "Send text."
            )
    return tuple(messages)
