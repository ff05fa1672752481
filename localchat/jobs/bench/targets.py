"""Sends one chat to our engine or to another server, and times it as a client sees it."""

import json
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

from localchat import client
from localchat.errors import EngineError, UsageError
from localchat.messages import Done, LoadOptions, Message, ModelSpec, Reasoning, Request, Sampling, Text, Usage
from localchat.wire.openai.messages import write_message
from localchat.wire.sse import data_of

_TIMEOUT_SECONDS = 900


class TimedReply(NamedTuple):
    text: str
    first_s: float
    total_s: float
    usage: Usage

    @property
    def reply_rate(self) -> float:
        return max(self.usage.completion_tokens - 1, 0) / max(self.total_s - self.first_s, 1e-6)


class Target(Protocol):
    def stream(self, messages: Sequence[Message], max_tokens: int) -> Iterator[str | Usage]: ...


def timed(target: Target, messages: Sequence[Message], max_tokens: int) -> TimedReply:
    started = time.perf_counter()
    text, first, usage = "", 0.0, Usage()
    for part in target.stream(messages, max_tokens):
        if isinstance(part, Usage):
            usage = part
        else:
            text, first = text + part, first or time.perf_counter() - started
    total = time.perf_counter() - started
    return TimedReply(text, first or total, total, usage)


class LocalTarget(NamedTuple):
    model: ModelSpec
    options: LoadOptions
    temperature: float

    def stream(self, messages: Sequence[Message], max_tokens: int) -> Iterator[str | Usage]:
        request = Request(tuple(messages), sampling=Sampling(self.temperature), max_tokens=max_tokens, origin="api")
        for event in client.generate(self.model, self.options, request):
            if isinstance(event, Text | Reasoning):
                yield event.text
            elif isinstance(event, Done):
                yield event.usage


class RequestRejectedError(EngineError):
    """The other server turned a request down, as some do with a prompt that is too long."""


class HttpTarget:
    def __init__(self, url: str, model: str | None, temperature: float) -> None:
        if not url.startswith(("http://", "https://")):
            raise UsageError(f"--url {url!r} is not an HTTP address.", "Give one such as http://127.0.0.1:8080/v1.")
        parts = urlsplit(url)
        self._url = url.rstrip("/") + "/v1" * (parts.path in ("", "/"))
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # a proxy would be timed too
        self._temperature = temperature
        try:
            self._model = model or json.loads(b"".join(self._lines("models")))["data"][0]["id"]
        except (ValueError, LookupError, TypeError):
            raise EngineError(f"{self._url} lists no model.", "Name one with --url-model.") from None

    def stream(self, messages: Sequence[Message], max_tokens: int) -> Iterator[str | Usage]:
        body = {
            "model": self._model,
            "messages": list(map(write_message, messages)),
            "max_tokens": max_tokens,
            "temperature": self._temperature,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        usage = None  # chunks are not checked against `Chunk`: a field that is not measured may hold anything
        for line in self._lines("chat/completions", body):
            chunk = json.loads(data) if (data := data_of(line)).startswith(b"{") else {}
            usage = chunk.get("usage") or usage
            yield from filter(None, (choice.get("delta", {}).get("content") for choice in chunk.get("choices", ())))
        if usage is None:
            raise EngineError(
                f"{self._url} ended a reply without its token counts, so it cannot be measured.",
                "Use a server that supports stream_options.include_usage.",
            )
        yield Usage(usage["prompt_tokens"], usage["completion_tokens"])

    def _lines(self, route: str, body: dict[str, Any] | None = None) -> Iterator[bytes]:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self._url}/{route}", data, {"Content-Type": "application/json"})
        try:
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                yield from response
        except urllib.error.HTTPError as error:
            raise RequestRejectedError(
                f"{request.full_url} answered {error.code} {error.reason}.", "Check --url, and that server's log."
            ) from None
        except OSError as error:
            raise EngineError(f"Cannot reach {self._url}: {error}.", "Start that server, or check --url.") from None
