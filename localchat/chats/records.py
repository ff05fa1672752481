"""What the store holds. These are also the objects of the JSON export."""

import os
from collections.abc import Sequence
from pathlib import PurePath
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from localchat.config import Preset
from localchat.messages import Context, Done, EngineInfo, FinishReason, Image, Message, Role, Timings, ToolCall, Usage

# "partial": still streaming, or its process was killed.
Status = Literal["done", "partial", "stopped", "failed"]
CallStatus = Literal["done", "denied", "failed"]
Time = Annotated[float, Meta(ge=0, le=2**34)]  # seconds since 1970
Index = Annotated[int, Meta(ge=0, le=2**24)]
_TITLE_CHARS = 60


class Chat(Struct, frozen=True):
    id: str
    title: str
    created: Time
    updated: Time
    settings: Preset = Preset()
    leaf: int | None = None  # the last message of the current branch


class Stats(Struct, frozen=True, omit_defaults=True):
    """How a reply was made. One that did not finish has only its context."""

    fit: Context  # less `dropped`, whose lists would grow with the square of a chat's length
    dropped_ranges: tuple[tuple[Index, Index], ...] = ()
    finish_reason: FinishReason | None = None
    usage: Usage | None = None
    timings: Timings | None = None
    engine: EngineInfo | None = None
    looped: bool = False
    system_messages: int | None = None  # how many came before the chat's own in the request, which the indexes count
    from_notes: bool = False  # the model was given notes on a long question, in place of its text

    @classmethod
    def of(cls, event: Context | Done, system_messages: int = 0) -> "Stats":
        context = event.context if isinstance(event, Done) else event
        dropped = set(context.dropped)
        starts = sorted(index for index in dropped if index - 1 not in dropped)
        ends = sorted(index + 1 for index in dropped if index + 1 not in dropped)
        # No text of another chat is kept, as it must go when that chat is deleted.
        sources = tuple(structs.replace(s, name="", text="") if s.chat_id else s for s in context.sources)
        fit, ranges = structs.replace(context, dropped=(), sources=sources), tuple(zip(starts, ends, strict=True))
        if isinstance(event, Context):
            return cls(fit, ranges, system_messages=system_messages)
        return cls(
            fit, ranges, event.finish_reason, event.usage, event.timings, event.engine, event.looped, system_messages
        )

    @property
    def context(self) -> Context:
        dropped = tuple(index for start, end in self.dropped_ranges for index in range(start, end))
        return structs.replace(self.fit, dropped=dropped)


class ToolRun(Struct, frozen=True):
    """What came of a tool call."""

    server: str
    name: str  # the server's own for the tool
    status: CallStatus


class SavedMessage(Struct, frozen=True, omit_defaults=True):
    role: Role
    content: str = ""  # what the model reads, attached files included
    typed: str | None = None  # what the user typed, where that is not all of `content`
    files: tuple[str, ...] = ()  # the names of attached files
    images: tuple[Image, ...] = ()
    indexes: tuple[str, ...] = ()  # the names of those that are searched for this question
    tools: tuple[str, ...] = ()  # the names of the servers whose tools are offered with this question
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    run: ToolRun | None = None  # with a result that localchat got
    pinned: bool = False
    status: Status = "done"
    error: str = ""
    stats: Stats | None = None
    # The store sets the rest.
    id: int = 0
    parent: int | None = None
    created: Time = 0
    siblings: tuple[int, ...] = ()  # from `branch` only: every message with this parent, this one too, oldest first

    @property
    def shown(self) -> str:
        """The text for a transcript, without the contents of attached files."""
        return self.content if self.typed is None else self.typed

    @property
    def text_files(self) -> list[str]:
        """The names of its files that are not images."""
        pictures = {image.name for image in self.images}
        return [name for name in self.files if name not in pictures]

    @property
    def can_continue(self) -> bool:
        was_cut = self.status != "done" or bool(self.stats and self.stats.finish_reason == "length")
        return self.role == "assistant" and was_cut and not self.tool_calls and bool(self.content or self.reasoning)


class Hit(Struct, frozen=True):
    chat: Chat
    message_id: int | None  # None where the title matched
    snippet: str


def new_id() -> str:
    return os.urandom(5).hex()


def chat_settings(settings: Preset) -> Preset:
    """The part of the settings that a chat keeps."""
    return Preset(**{name: getattr(settings, name) for name in Preset.__struct_fields__})


def conversation(branch: Sequence[SavedMessage], system: str | None = None) -> tuple[Message, ...]:
    """A request's messages: the system prompt, if any, then exactly one for each of `branch`.

    A call that was cut off before its result is left out, as servers and templates refuse one.
    """
    answered = {saved.tool_call_id for saved in branch if saved.role == "tool"}
    messages = [Message("system", system)] if system else []
    for saved in branch:
        calls = saved.tool_calls and tuple(call for call in saved.tool_calls if call.id in answered or "" in answered)
        reasoning = saved.reasoning if calls else ""
        messages.append(
            Message(saved.role, saved.content, calls, saved.tool_call_id, saved.pinned, reasoning, saved.images)
        )
    return tuple(messages)


def last_question(messages: Sequence[Message] | Sequence[SavedMessage]) -> str:
    return next((message.content for message in messages[::-1] if message.role == "user"), "")


def image_label(image: Image, short: bool = False) -> str:
    """Its name and size, on one line. A `short` one leaves out its folder."""
    name = " ".join((PurePath(image.name).name if short else image.name).split())
    size = f"{image.width}×{image.height}"
    return f"{name} ({size})" if name else size


def title_for(question: SavedMessage) -> str:
    names = question.files or dict.fromkeys(image.name or "Image" for image in question.images)
    text = question.shown.lstrip()[: _TITLE_CHARS * 10] or ", ".join(names)
    for image in question.images:  # the path of a dragged or pasted one would fill the title
        text = text.replace(image.name, PurePath(image.name).name)
    line = " ".join(text.split())
    if len(line) <= _TITLE_CHARS:
        return line
    whole_words = line[:_TITLE_CHARS].rpartition(" ")[0]
    return (whole_words if len(whole_words) > _TITLE_CHARS // 2 else line[: _TITLE_CHARS - 1]) + "…"
