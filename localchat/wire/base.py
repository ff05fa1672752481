"""What every wire format is, and the fields and pieces that several of them share."""

import itertools
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta, Struct

from localchat.engine.protocol import Tokenize, Work
from localchat.errors import UsageError
from localchat.messages import (
    Context,
    Done,
    Event,
    Logprobs,
    Reasoning,
    Request,
    Sampling,
    Text,
    Tool,
    ToolCall,
    Truncation,
)
from localchat.wire.errors import ApiError, unsupported

E = TypeVar("E", bound=Event)
Json = dict[str, Any]
Block = Text | Reasoning | ToolCall
Stop = Annotated[str, Meta(max_length=1000)]
Stops = Annotated[list[Stop], Meta(max_length=64)]
Texts = str | list[str | int | list[int]]  # one or several, each as text or as token ids

# These are tokenized whole, which takes over 100 bytes a character.
_MAX_TOOL_BYTES = 2**20
_MAX_TOKENIZED_CHARS = 4_000_000

_TOOL_NAME = re.compile(r"[\w.:/-]{1,128}")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_encode = msgspec.json.Encoder().encode


class Body(Sampling, frozen=True, kw_only=True):
    """Fields that any request may have. Clients send null for whatever they leave open."""

    model: Annotated[str, Meta(max_length=500)] | None = None
    stream: bool | None = None
    truncation: Truncation | None = None
    top_k: Annotated[int, Meta(ge=-1)] | None = None  # vLLM's clients turn it off with -1


B = TypeVar("B", bound=Body)


class Part(Struct, frozen=True):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None


class Answer:
    """The events of one piece of work."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    def all(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    def last(self, kind: type[E]) -> E:
        return next(event for event in reversed(self.events) if isinstance(event, kind))

    def text(self, kind: type[Text | Reasoning] = Text) -> str:
        return "".join(event.text for event in self.events if isinstance(event, kind))

    def logprobs_of_last(self) -> list[Logprobs]:
        """Those of the tokens that made the last event."""
        before = itertools.islice(reversed(self.events), 1, None)
        run = itertools.takewhile(lambda event: not isinstance(event, Block), before)
        return [event for event in run if isinstance(event, Logprobs)][::-1]

    def blocks(self) -> list[Block]:
        """The reply in its order, with each run of text or reasoning joined."""
        blocks: list[Block] = []
        for kind, run in itertools.groupby((event for event in self.events if isinstance(event, Block)), type):
            parts: list[Any] = list(run)
            blocks += parts if kind is ToolCall else [kind("".join(part.text for part in parts))]
        return blocks


class Translation(ABC, Generic[B]):
    """One HTTP request: the work that it asks for, and how that work's answers are written."""

    body_type: type[B]

    def __init__(self, body: B, truncation: Truncation) -> None:
        self.body, self.truncation = body, body.truncation or truncation
        self.model = body.model or ""  # as the reply names it; the port fills it in where the request has none
        self.id, self.created = os.urandom(12).hex(), int(time.time())
        self.work = self.read()
        self.answers = [Answer() for _ in self.work]

    @abstractmethod
    def read(self) -> list[Work]:
        """Raises UsageError."""

    @abstractmethod
    def whole(self) -> Json:
        """The response, once every answer is complete."""

    def cut(self) -> str | None:
        """What has been cut from the input, as far as the answers have said."""
        contexts = (context for answer in self.answers for context in answer.all(Context))
        return next((context.describe() for context in contexts if context.cut), None)

    def request(self, **fields: Any) -> Request:
        values = {name: getattr(self.body, name) for name in Sampling.__struct_fields__}
        sampling = Sampling(**values | {"top_k": self.body.top_k and max(self.body.top_k, 0)})
        request = Request(sampling=sampling, truncation=self.truncation, origin="api", **fields)
        if len(_encode(request.tools)) > _MAX_TOOL_BYTES:
            raise UsageError(f"The tools take more than {_MAX_TOOL_BYTES >> 20} MiB.", "Send fewer.")
        return request

    def tokenization(self, **fields: Any) -> list[Work]:
        request = self.request(**fields)
        texts = [request.prompt or "", *(message.content for message in request.messages)]
        texts += (call.arguments for message in request.messages for call in message.tool_calls)
        if sum(map(len, texts)) > _MAX_TOKENIZED_CHARS:
            raise UsageError(f"The text to count has more than {_MAX_TOKENIZED_CHARS:,} characters.", "Split it up.")
        return [Tokenize(0, request)]


class Streamed(Translation[B]):
    """A translation that can also be written as server-sent events."""

    def opening(self) -> bytes:
        """Once the first prompt has been fitted."""
        return b""

    @abstractmethod
    def chunk(self, index: int, event: Block | Done) -> bytes:
        """For an event that has just been added to answers[index]."""

    def closing(self) -> bytes:
        return b""

    def failure(self, refusal: ApiError) -> bytes:
        return sse(refusal.as_openai())


class StreamedInBlocks(Streamed[B]):
    """One answer, whose blocks each open, grow and close."""

    def __init__(self, body: B, truncation: Truncation) -> None:
        super().__init__(body, truncation)
        self._at = -1
        self._kind: type[Block] | None = None

    def chunk(self, index: int, event: Block | Done) -> bytes:
        data = b""
        if type(event) is not self._kind or isinstance(event, ToolCall):
            if self._kind:
                data = self.close_block(self._at, self.answers[0].blocks()[self._at])
            if not isinstance(event, Done):
                self._at, self._kind = self._at + 1, type(event)
                data += self.open_block(self._at, event)
        return data if isinstance(event, Done) else data + self.grow_block(self._at, event)

    @abstractmethod
    def open_block(self, at: int, first: Block) -> bytes: ...

    @abstractmethod
    def grow_block(self, at: int, part: Block) -> bytes: ...

    @abstractmethod
    def close_block(self, at: int, block: Block) -> bytes: ...


def sse(data: Json) -> bytes:
    return b"data: %b\n\n" % _encode(data)


def named_sse(data: Json) -> bytes:
    return b"event: %b\n%b" % (data["type"].encode(), sse(data))


def text_of(content: str | Iterable[Part] | None) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    texts = []
    for part in content:
        if part.type not in _TEXT_PARTS:
            raise unsupported(f"`{part.type}` content", "Its models read only text: send the text instead.")
        texts.append(part.text or part.refusal or "")
    return "\n".join(texts)


def texts_of(given: Texts, field: str) -> list[str | list[int]]:
    if isinstance(given, str):
        return [given]
    ids = [item for item in given if isinstance(item, int)]
    if not given or 0 < len(ids) < len(given):
        raise UsageError(f"`{field}` must be a text, a list of token ids, or a list of either.")
    return [ids] if ids else [item for item in given if not isinstance(item, int)]


def tool_of(name: str | None, description: str | None, parameters: Json | None) -> Tool:
    if not name or not _TOOL_NAME.fullmatch(name):
        raise UsageError("Each tool needs a name of up to 128 letters, digits, underscores, dots and dashes.")
    return Tool(name, description or "", parameters or {})


def require_function(kind: str | None) -> None:
    if kind not in (None, "function"):
        raise unsupported(f"tools or tool choices of type `{kind}`", "Use the type `function`.")


def refuse_given(body: Body, *fields: str, advice: str = "Leave it out.") -> None:
    """Ignoring one of these would give a wrong answer in silence."""
    for field in fields:
        if getattr(body, field) not in (None, False, "", []):
            raise unsupported(f"`{field}`", advice)


def wants_thought(effort: str | None) -> bool | None:
    return None if effort is None else effort not in ("none", "minimal")


def extension(done: Done) -> Json:
    return {"localchat": {"context": done.context.summary(), "timings": done.timings}}
