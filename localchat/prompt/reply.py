"""From a reply's tokens to events: reasoning, the answer, tool calls and stop strings.

The parser is a state machine. In each state it looks for the markers that lead to another: see `_markers_by_state`.
"""

import codecs
import copy
import json
import os
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from localchat.messages import Reasoning, Text, Tool, ToolCall, ToolCallText
from localchat.prompt.markers import NAME, TAG, MarkerSet, pattern, starts_of
from localchat.prompt.reply_syntax import ReplySyntax
from localchat.prompt.tokenizer import Tokenizer
from localchat.prompt.tool_syntax import CallSyntax
from localchat.text import well_formed

Part = Text | Reasoning | ToolCall | ToolCallText
State = Literal["between", "thinking", "answer"] | CallSyntax  # in a call, its syntax


class ReplyFormat(NamedTuple):
    """What to look for in one reply."""

    stops: Sequence[str] = ()
    syntax: ReplySyntax | None = None  # None for a plain continuation, whose text is left as it comes
    starts_thinking: bool = False  # the prompt ends in the opener
    calls: Sequence[CallSyntax] = ()  # a grammar enforces the first
    tools: Sequence[Tool] = ()
    parallel_calls: bool = True  # otherwise the reply ends with its first call
    streams_calls: bool = False  # as ToolCallText, while they are written
    so_far: str = ""  # the start of a continued reply, with its tags. It is in the prompt, and in no event


class OpenCall(NamedTuple):
    """A call that has begun and not ended."""

    number: int  # it differs from call to call
    syntax: CallSyntax
    text: str
    body: str  # the text after the opener


class ReplyParser:
    """Holds text back only while it may be the start of a marker, a stop string or a character."""

    def __init__(self, tokenizer: Tokenizer | None, reply_format: ReplyFormat) -> None:
        """A reply that comes as text needs no tokenizer."""
        self.stop: str | None = None  # the stop string that ended the reply
        self.calls = 0
        self._tokenizer, self._format = tokenizer, reply_format
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._unread: list[str] = []  # it follows what is held
        self._thought: list[str] = []  # with its control tokens
        self._wait = 0  # characters until an unfinished call is read again
        self._call_number = self._streamed = 0  # of the open call, and how many of its characters were ToolCallText
        self._call_is_whole = False
        self._emitted = False  # in the current state
        self._controls: set[str] = set()  # those that came. One that turns out to be in no marker is left out
        self._stops = [stop for stop in reply_format.stops if stop]
        self._state: State = "answer"
        if reply_format.syntax:
            self._state = "thinking" if reply_format.starts_thinking else "between"
        self._markers = _markers_by_state(reply_format)
        self._marker_text = "".join(text for markers in self._markers.values() for text in markers.texts)
        self._fed = 0  # characters after `so_far`
        if reply_format.so_far:
            self._resume(reply_format.so_far)

    def _resume(self, text: str) -> None:
        """Take the state that the text leads to. It may end inside a marker or a call."""
        reply_format, stops = self._format, self._stops
        self._format, self._stops, self._held = reply_format._replace(parallel_calls=True), [], text
        self._drain(final=False)
        self._format, self._stops, self.calls = reply_format, stops, 0

    def _new(self, held: str, end: int) -> str:
        """`held` up to `end`, without any of `so_far`."""
        return held[max(len(held) - self._fed, 0) : end]

    @property
    def thinking(self) -> bool:
        return self._state == "thinking"

    def feed(self, token: int) -> list[Part]:
        assert self._tokenizer
        text = self._decoder.decode(self._tokenizer.piece(token))
        if token in self._tokenizer.control_ids and text not in self._stops:
            in_markup = self.thinking or (self._held and self._state != "answer")
            if not in_markup and text not in self._marker_text:
                return []
            self._controls.add(text)
        return self.feed_text(text)

    def feed_text(self, text: str) -> list[Part]:
        self._unread.append(text)
        self._wait -= len(text)
        self._fed += len(text)
        parts = [] if self._wait > 0 and not self._call_is_whole else self._drain(final=False)
        if self._format.streams_calls and not self._call_is_whole and (call := self.open_call()):
            parts += self._stream(call.text)
        return parts

    def open_call(self) -> OpenCall | None:
        if not isinstance(syntax := self._state, CallSyntax):
            return None
        text = self._held + "".join(self._unread)
        body = syntax.body(text, self._format.tools)
        return None if body is None else OpenCall(self._call_number, syntax, text, body)

    def expect_end_of_call(self) -> None:
        """The next token completes the open call, so it is read at once, however long it is."""
        self._call_is_whole = True

    def after(self, token: int) -> "ReplyParser":
        """A copy that has been fed `token`."""
        other = copy.copy(self)
        other._decoder, other._controls = copy.copy(self._decoder), set(self._controls)
        other._unread, other._thought = list(self._unread), []
        other.feed(token)
        return other

    def finish(self) -> list[Part]:
        """Release what was held. A character that the token limit cut in two is left out."""
        parts = self._drain(final=True)
        return parts + self._calls_that_end_thought() if self.thinking and self._format.calls else parts

    def _calls_that_end_thought(self) -> list[ToolCall]:
        """A model may forget to close its reasoning. Only a call that nothing follows is taken as meant."""
        old = self._format
        parser = ReplyParser(None, ReplyFormat((), old.syntax, False, old.calls, old.tools, old.parallel_calls))
        parser._state = "answer"
        parts = [*parser.feed_text("".join(self._thought)), *parser._drain(final=True)]
        texts = [at for at, part in enumerate(parts) if not isinstance(part, ToolCall)]
        calls = [part for part in parts[max(texts, default=-1) + 1 :] if isinstance(part, ToolCall)]
        self.calls += len(calls)
        return calls

    def _drain(self, final: bool) -> list[Part]:
        parts: list[Part] = []
        self._held += "".join(self._unread)
        self._unread.clear()
        while self.stop is None and (self._format.parallel_calls or not self.calls):
            if self._format.syntax and not self._emitted:
                self._held = self._held.lstrip()
            state, held = self._state, self._held
            if isinstance(state, CallSyntax):
                parts += self._call(state, final)
            elif state == "between":
                self._between(final)
            else:
                parts += self._text(state, final)
            if self._state != state:
                self._emitted = isinstance(state, CallSyntax) and self._state == "answer"
            elif state != "between" or self._held == held:
                break
        return parts

    def _between(self, final: bool) -> None:
        """Before each part of the reply."""
        held, markers = self._held, self._markers["after call" if self.calls else "between"]
        if not held:
            return
        found = markers.find(held, final=False, anchored=True)
        if final and not found.kind:
            if found.start == 0 and TAG.match(held):  # the reply ended inside a marker
                self._held = ""
                return
            found = markers.find(held, final=True, anchored=True)
        if held.startswith(tuple(self._stops)):
            self._state = "answer"
        elif found.kind:
            self._enter(found.kind, 0, found.end)
        elif found.start:
            self._held = next((held.removeprefix(each) for each in self._controls if held.startswith(each)), held)
            self._state = "answer" if self._held == held else "between"

    def _text(self, state: Literal["thinking", "answer"], final: bool) -> list[Part]:
        held, stops = self._held, self._stops if state == "answer" else []
        start, end, following = self._markers[state].find(held, final)
        if hits := [(at, len(stop), stop) for stop in stops if 0 <= (at := held.find(stop)) <= start]:
            start, _, self.stop = min(hits)
        elif following:
            self._enter(following, start, end)
        else:
            start = min([start, *(_partial_start(held, stop) for stop in stops if not final)])
            self._held = held[start:]
        text = self._new(held, start)
        self._emitted |= len(text) < start
        if state == "thinking":
            self._thought.append(held[:start])
        for control in self._controls:
            text = text.replace(control, "")
        self._emitted |= bool(text)
        return [Text(text) if state == "answer" else Reasoning(text)] if text else []

    def _enter(self, state: State, start: int, end: int) -> None:
        """A call keeps its opener, to be shown if it cannot be read."""
        self._state, self._held = state, self._held[start if isinstance(state, CallSyntax) else end :]
        self._call_number, self._streamed, self._call_is_whole = self._call_number + 1, 0, False

    def _stream(self, call: str) -> list[Part]:
        new, self._streamed = call[self._streamed :], max(self._streamed, len(call))
        return [ToolCallText(new)] if new and self._format.streams_calls else []

    def _call(self, syntax: CallSyntax, final: bool) -> list[Part]:
        held = self._held
        try:
            read, end = syntax.read(held, self._format.tools, final)
            calls = [ToolCall(f"call_{os.urandom(12).hex()}", well_formed(name), _as_json(args)) for name, args in read]
        except (ValueError, RecursionError):
            if not final:
                self._wait = len(held) // 16  # each try starts from the opener, so this keeps the total work linear
                return []
            closer = re.search(pattern(syntax.closer) or "(?!)", held)
            end = closer.end() if closer else len(held)
            self._held, self._state = held[end:], "answer"
            text = self._new(held, end)
            return [Text(text)] if text else []  # what cannot be read as a call is still shown
        self._held, self._state, self._wait = held[end:], "between", 0
        calls = calls if self._format.parallel_calls else calls[:1]
        self.calls += len(calls)
        return [*self._stream(held[:end]), *calls]


def _markers_by_state(reply_format: ReplyFormat) -> dict[str, MarkerSet[State]]:
    """Each with the state that it leads to."""
    syntax = reply_format.syntax
    if syntax is None:
        return {"answer": MarkerSet()}
    calls = [(call, call.triggers(call.openers)) for call in reply_format.calls]
    # A call that starts with its name or with bare JSON counts only at the start of a reply.
    in_text = [(call, call.triggers(filter(_stands_out, call.openers))) for call in reply_format.calls]
    later = [(call, call.triggers([call.separator])) for call in reply_format.calls if call.separator is not None]
    # An answer may well mention <think>, but not a tag like <|channel>.
    late_thoughts = [opener for opener in syntax.thought_openers if opener.startswith("<|") and syntax.reasons]
    ends = [start for call in reply_format.calls for start in starts_of(call.end)]
    fillers = [*syntax.fillers, *syntax.answer_closers]
    plain_opener = [] if TAG.search(syntax.answer_opener) else [syntax.answer_opener]  # it could pass for a tool's name
    return {
        "between": MarkerSet(
            ("between", plain_opener), *calls, ("thinking", syntax.thought_openers), ("between", fillers)
        ),
        "after call": MarkerSet(*later, *calls, ("thinking", syntax.thought_openers), ("between", fillers + ends)),
        "thinking": MarkerSet(("between", [syntax.thought_closer])),
        "answer": MarkerSet(*in_text, ("thinking", late_thoughts), ("between", syntax.answer_closers)),
    }


def _stands_out(opener: str) -> bool:
    return bool(opener.strip()) and not opener.lstrip().startswith(NAME)


def _as_json(arguments: dict[str, Any]) -> str:
    """Python reads NaN and half a surrogate pair, which no client could."""
    return well_formed(json.dumps(arguments, ensure_ascii=False, allow_nan=False))


def _partial_start(text: str, stop: str) -> int:
    """Where the longest end of `text` that starts `stop` begins."""
    at = text.find(stop[0], max(len(text) - len(stop), 0))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return len(text) if at < 0 else at
