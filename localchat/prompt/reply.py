"""From a reply's tokens to events: reasoning, the answer, tool calls and stop strings."""

import codecs
import json
import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from localchat.messages import Reasoning, Text, Tool, ToolCall
from localchat.prompt.tokenizer import Tokenizer
from localchat.prompt.tool_syntax import BARE, Syntax
from localchat.text import well_formed

Part = Text | Reasoning | ToolCall


class ReasoningTags(NamedTuple):
    opener: str
    closer: str


THINK_TAGS = ReasoningTags("<think>", "</think>")
_OTHER_TAGS = (ReasoningTags("<|channel>thought", "<channel|>"), ReasoningTags("[THINK]", "[/THINK]"))


def reasoning_tags_of(template: str) -> ReasoningTags:
    return next((tags for tags in _OTHER_TAGS if tags.closer in template), THINK_TAGS)


class ReplyFormat(NamedTuple):
    """What to look for in one reply."""

    stops: Sequence[str] = ()
    thinking: ReasoningTags | None = None  # None for a plain continuation, whose text is left as it comes
    starts_thinking: bool = False  # the prompt ends in the opener
    syntax: Syntax | None = None
    tools: Sequence[Tool] = ()


class ReplyParser:
    """Holds text back only while it may be the start of a marker, a stop string or a character."""

    def __init__(self, tokenizer: Tokenizer | None, reply_format: ReplyFormat) -> None:
        """A reply that comes as text needs no tokenizer."""
        self.stop: str | None = None  # the stop string that ended the reply
        self.calls = 0
        self._tokenizer, self._format = tokenizer, reply_format
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._emitted = False  # in the current state
        self._state: Literal["start", "thinking", "answer", "call"] = "answer"
        if reply_format.thinking:
            self._state = "thinking" if reply_format.starts_thinking else "start"
        self._trims = reply_format.thinking is not None
        self._stops = [stop for stop in reply_format.stops if stop]
        self._markers = "".join(
            [*(reply_format.thinking or ()), *(reply_format.syntax[:2] if reply_format.syntax else ())]
        )

    @property
    def thinking(self) -> bool:
        return self._state == "thinking"

    def feed(self, token: int) -> list[Part]:
        assert self._tokenizer
        piece = self._tokenizer.piece(token)
        if token in self._tokenizer.control_ids and self._state != "call":
            spelling = piece.decode(errors="replace")
            if spelling not in self._markers and spelling not in self._stops:
                return []
        return self.feed_text(self._decoder.decode(piece))

    def feed_text(self, text: str) -> list[Part]:
        self._held += text
        return self._drain(final=False)

    def finish(self) -> list[Part]:
        """Release what was held. A character that the token limit cut in two is left out."""
        return self._drain(final=True)

    def _drain(self, final: bool) -> list[Part]:
        parts: list[Part] = []
        while self.stop is None:
            state = self._state
            if self._trims and not self._emitted and state != "call":
                self._held = self._held.lstrip()
            if state == "start":
                self._start(final)
            elif state == "thinking":
                parts += self._think(final)
            elif state == "answer":
                parts += self._answer(final)
            else:
                parts += self._call(final)
            if self._state == state:
                break
            self._emitted = False
        return parts

    def _start(self, final: bool) -> None:
        assert self._format.thinking
        opener = self._format.thinking.opener
        if self._held.startswith(opener):
            self._held, self._state = self._held.removeprefix(opener), "thinking"
        elif final or not opener.startswith(self._held):
            self._state = "answer"

    def _think(self, final: bool) -> list[Part]:
        assert self._format.thinking
        text, found = self._take_until([self._format.thinking.closer], final)
        if found:
            self._state = "answer"
        return [Reasoning(text)] if text else []

    def _answer(self, final: bool) -> list[Part]:
        syntax = self._format.syntax
        opener = [syntax.opener] if syntax and not (syntax is BARE and self._emitted) else []
        text, found = self._take_until(self._stops + opener, final)
        if found in self._stops:
            self.stop = found
        elif found:
            self._state = "call"
        return [Text(text)] if text else []

    def _call(self, final: bool) -> list[Part]:
        syntax = self._format.syntax
        assert syntax
        end = syntax.closer or (syntax.opener if syntax is not BARE else "")
        body, found, rest = self._held.partition(end) if end else (self._held, "", "")
        if not found and not final:
            return []
        closer = found if syntax.closer else ""
        self._held, self._state = rest if closer else found + rest, "answer"
        try:
            calls = [(name, _as_json(arguments)) for name, arguments in syntax.read(body, self._format.tools)]
        except ValueError:
            return [Text(syntax.opener + body + closer)]  # what cannot be read as a call is still shown
        self.calls += len(calls)
        return [ToolCall(f"call_{os.urandom(12).hex()}", well_formed(name), arguments) for name, arguments in calls]

    def _take_until(self, markers: Sequence[str], final: bool) -> tuple[str, str | None]:
        """The text that is surely before any marker, and the first marker if one is complete."""
        held = self._held
        hits = [(at, marker) for marker in markers if (at := held.find(marker)) >= 0]
        if hits:
            at, marker = min(hits, key=lambda hit: (hit[0], len(hit[1])))
            self._held = held[at + len(marker) :]
            return held[:at], marker
        safe = len(held) if final else min((_partial_start(held, marker) for marker in markers), default=len(held))
        self._held = held[safe:]
        self._emitted |= safe > 0
        return held[:safe], None


def _as_json(arguments: dict[str, Any]) -> str:
    """Python reads NaN and half a surrogate pair, which no client could."""
    return well_formed(json.dumps(arguments, ensure_ascii=False, allow_nan=False))


def _partial_start(text: str, marker: str) -> int:
    """Where the longest end of `text` that starts `marker` begins."""
    at = text.find(marker[0], max(len(text) - len(marker), 0))
    while at >= 0 and not marker.startswith(text[at:]):
        at = text.find(marker[0], at + 1)
    return len(text) if at < 0 else at
