"""A request, as the JSON that a remote takes."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from localchat.messages import Message, Request
from localchat.server.remote.images import with_tool_images_moved
from localchat.server.remote.probe import RemoteInfo
from localchat.wire.openai.messages import write_message, write_tool

# vLLM has renamed its field. Others get the one that they reply in, since some refuse a field that they do not know.
_REASONING_FIELDS = {
    "vllm": ("reasoning", "reasoning_content"),
    "llama-server": ("reasoning_content",),
    "ollama": ("reasoning",),
}


def prompt_fields(served: RemoteInfo, request: Request, messages: Sequence[Message]) -> dict[str, Any]:
    """All that the server's chat template sees."""
    written = [_message(served, message) for message in with_tool_images_moved(messages)]
    fields: dict[str, Any] = {"model": served.model, "messages": written}
    if request.tools and request.tool_choice != "none":
        fields["tools"] = [write_tool(tool) for tool in request.tools]
    think = request.think
    if request.continue_final_message and messages[-1].role == "assistant":
        think = not messages[-1].content
        if served.flavor != "ollama":  # which needs no telling
            fields |= {"continue_final_message": True, "add_generation_prompt": False}
    if served.flavor in ("vllm", "llama-server"):
        fields["chat_template_kwargs"] = {"enable_thinking": think}
    elif served.flavor == "ollama" and not think:
        fields["reasoning_effort"] = "none"
    return fields


def _message(served: RemoteInfo, message: Message) -> dict[str, Any]:
    names = _REASONING_FIELDS.get(served.flavor, served.reasoning_fields) if message.reasoning else ()
    return write_message(message) | dict.fromkeys(names, message.reasoning)


def request_body(served: RemoteInfo, request: Request, room: int) -> dict[str, Any]:
    """For a request that has been fitted, and leaves `room` tokens for its reply."""
    chat = request.prompt is None
    body: dict[str, Any] = (
        prompt_fields(served, request, request.messages) if chat else {"model": served.model, "prompt": request.prompt}
    )
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    body |= {name: value for name, value in structs.asdict(request.sampling).items() if value is not None}
    if served.flavor == "llama-server" and "repetition_penalty" in body:
        body["repeat_penalty"] = body.pop("repetition_penalty")
    # vLLM refuses a limit past the window. With none, a completion stops at 16 tokens, and Ollama runs past the window.
    if request.max_tokens or not chat or served.flavor == "ollama":
        body["max_tokens"] = max(min(request.max_tokens or room, room), 1)
    if request.stop:
        body["stop"] = request.stop
    if request.logit_bias:
        body["logit_bias"] = request.logit_bias
    if request.logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": request.logprobs} if chat else {"logprobs": request.logprobs}
    if request.schema is not None:
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": request.schema}}
    if "tools" in body:
        named = request.tool_name and {"type": "function", "function": {"name": request.tool_name}}
        if named and served.flavor == "llama-server":  # it takes only the words, so the other tools are left out
            body["tools"], named = [t for t in body["tools"] if t["function"]["name"] == request.tool_name], None
        body |= {"tool_choice": named or request.tool_choice, "parallel_tool_calls": request.parallel_tool_calls}
    return body
