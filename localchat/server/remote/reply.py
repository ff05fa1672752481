"""A remote's stream of OpenAI chunks, as events."""

import os
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from localchat.messages import (
    MAX_INPUT_BYTES,
    Context,
    Done,
    EngineInfo,
    Event,
    FinishReason,
    Logprobs,
    Reasoning,
    Request,
    Text,
    Timings,
    TokenLogprob,
    ToolCall,
    Usage,
)
from localchat.prompt.reply import THINK_TAGS, ReplyFormat, ReplyParser
from localchat.server.remote.estimate import estimate_tokens


class _FunctionDelta(Struct):
    name: str | None = None
    arguments: str | None = None


class _CallPart(Struct):
    index: int | None = None
    id: str | None = None
    function: _FunctionDelta = field(default_factory=_FunctionDelta)


class _Delta(Struct):
    content: str | None = None
    reasoning_content: str | None = None  # llama-server's name, and once vLLM's
    reasoning: str | None = None
    tool_calls: list[_CallPart] | None = None


class _Chance(Struct):
    token: str = ""
    logprob: float | None = None
    raw: list[int] | None = field(default=None, name="bytes")
    top_logprobs: "list[_Chance] | None" = None

    def ours(self) -> TokenLogprob:
        token = bytes(byte & 0xFF for byte in self.raw) if self.raw else self.token.encode()
        return TokenLogprob(token, -9999.0 if self.logprob is None else self.logprob)


class _Chances(Struct):
    content: list[_Chance] | None = None
    # The completions route has columns instead.
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float] | None] | None = None

    def events(self) -> Iterator[Logprobs]:
        tops = self.top_logprobs or [None] * len(self.tokens or ())
        columns = zip(self.tokens or (), self.token_logprobs or (), tops, strict=False)
        for chance in self.content or [
            _Chance(token, logprob, None, [_Chance(*pair) for pair in (top or {}).items()])
            for token, logprob, top in columns
        ]:
            yield Logprobs(chance.ours(), tuple(other.ours() for other in chance.top_logprobs or ()))


class _Choice(Struct):
    delta: _Delta | None = None
    text: str | None = None
    logprobs: _Chances | None = None
    finish_reason: str | None = None
    stop_reason: str | int | None = None


class _Details(Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


async def stream_data(blocks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The data of each server-sent event. Split as bytes, since text has more line ends than the format does."""
    rest = b""
    async for block in blocks:
        *lines, rest = (rest + block).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()):
                yield data
        if len(rest) > MAX_INPUT_BYTES:
            return


class RemoteReply:
    def __init__(self, request: Request) -> None:
        self.finish_reason: str | None = None
        self.usage = _Usage()
        # A server that was not told how its model reasons leaves the tags in the text.
        self._parser = ReplyParser(None, ReplyFormat(thinking=THINK_TAGS if request.prompt is None else None))
        self._calls: list[_CallPart] = []
        self._stop: str | None = None
        self._said: list[str] = []
        self._sent_at, self._first_at = time.monotonic(), 0.0

    def feed(self, chunk: Chunk) -> Iterator[Event]:
        self.usage = chunk.usage or self.usage
        for choice in (chunk.choices or ())[:1]:
            delta = choice.delta or _Delta(choice.text)
            self.finish_reason = choice.finish_reason or self.finish_reason
            self._stop = choice.stop_reason if isinstance(choice.stop_reason, str) else self._stop
            reasoning = delta.reasoning_content or delta.reasoning
            if delta.content or reasoning or delta.tool_calls:
                self._first_at = self._first_at or time.monotonic()
                self._said.append((reasoning or "") + (delta.content or ""))
            if reasoning:
                yield Reasoning(reasoning)
            if choice.logprobs and not reasoning:
                yield from choice.logprobs.events()
            if delta.content:
                yield from self._parser.feed_text(delta.content)
            for part in delta.tool_calls or ():
                self._add(part)

    def _add(self, part: _CallPart) -> None:
        """Some servers give every call the index 0, so a new id starts a new call too."""
        same = (call for call in reversed(self._calls) if call.index == part.index and part.id in (None, "", call.id))
        if (call := next(same, None)) is None:
            self._calls.append(part)
        else:
            call.function.name = call.function.name or part.function.name
            call.function.arguments = (call.function.arguments or "") + (part.function.arguments or "")

    def finish(self, engine: EngineInfo, context: Context, fit_s: float) -> Iterator[Event]:
        yield from self._parser.finish()
        called = False
        for call in self._calls:
            name, arguments = call.function.name or "", call.function.arguments or ""
            if not arguments and self.finish_reason != "length":
                arguments = "{}"
            if _is_object(arguments):
                called = True
                yield ToolCall(call.id or f"call_{os.urandom(12).hex()}", name, arguments)
            elif self.finish_reason != "length":  # as a local model's unreadable call does
                yield Text(f"{name}({arguments})")
        told, now = self.usage, time.monotonic()
        usage = Usage(
            told.prompt_tokens or context.prompt_tokens,
            told.completion_tokens or estimate_tokens("".join(self._said)),
            (told.prompt_tokens_details or _Details()).cached_tokens or 0,
            (told.completion_tokens_details or _Details()).reasoning_tokens or 0,
        )
        prompt_s, reply_s = (self._first_at or now) - self._sent_at, now - (self._first_at or now)
        timings = Timings(
            fit_s=round(fit_s, 3),
            prompt_s=round(prompt_s, 3),
            reply_s=round(reply_s, 3),
            prompt_tok_s=Timings.rate(usage.prompt_tokens - usage.cached_tokens, prompt_s),
            reply_tok_s=Timings.rate(usage.completion_tokens - 1, reply_s),
        )
        reason: FinishReason = "length" if self.finish_reason == "length" else "tool_calls" if called else "stop"
        context = msgspec.structs.replace(context, prompt_tokens=usage.prompt_tokens)
        yield Done(reason, usage, timings, engine, context, self._stop)


def _is_object(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=dict)
    except (ValueError, RecursionError):
        return False
    return True
