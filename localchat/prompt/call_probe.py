"""Derives a model's syntax for tool calls from what its template writes for made-up ones.

One call shows what stands around its name and arguments. Two show which of that belongs to each call, and which to the
list of them. A third, with awkward values, must then be parsed back exactly.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from localchat.messages import ToolCall
from localchat.prompt.literals import END, read_literal
from localchat.prompt.markers import ANY, NAME, TAG, either, shared_end, shared_start, without_end, without_start
from localchat.prompt.pairs import Pairs
from localchat.prompt.probe import (
    ANSWER,
    ARGUMENTS,
    LIST_KEY,
    NUMBER,
    NUMBER_KEY,
    TEXT,
    TEXT_KEY,
    THOUGHT,
    THOUGHT_FIELDS,
    TOOL,
    TemplateProbe,
    calling,
)
from localchat.prompt.reply import ReplyFormat, ReplyParser
from localchat.prompt.reply_syntax import ReplySyntax
from localchat.prompt.tool_syntax import CallSyntax

_HARD_ARGUMENTS = {TEXT_KEY: 'a "b" & <c>\nd', NUMBER_KEY: 1, LIST_KEY: [{"e": True}, "f"]}
_QUOTED = re.compile(rf"({TAG.pattern}){TEXT}\1")  # as Gemma 4 writes a string: <|"|>text<|"|>
_PAIRS = re.compile(rf"(?s)(.*?){TEXT_KEY}(.*?){TEXT}(.*?){NUMBER_KEY}(.*?){NUMBER}(.*)")


class _Located(NamedTuple):
    """A call from its name, or its JSON object, to the end of its arguments."""

    before: str
    layout: CallSyntax  # with nothing of what stands around it
    after: str


def derive_call_syntax(probe: TemplateProbe, reply: ReplySyntax) -> CallSyntax | None:
    """None if the template shows no calls, or if what was derived does not read them back."""
    if not (one := _locate(probe.turn(calling(ARGUMENTS)))):
        return None
    end = probe.until_end_token(without_end(one.after, probe.from_end_token)).rstrip()
    syntax = replace(one.layout, opener=reply.after_thought(probe.written(one.before)), closer=end)
    first = _locate(probe.turn(calling(ARGUMENTS, ARGUMENTS)))
    if first and (second := _locate(first.after)):
        closer = shared_start(end, second.before)
        separator = without_start(second.before, closer)
        syntax = replace(syntax, closer=closer, separator=separator, end=end.removeprefix(closer))
    syntax = _with_other_openers(syntax, probe, reply)
    turn = probe.turn(calling(_HARD_ARGUMENTS))
    if syntax.pairs:
        syntax = replace(syntax, pairs=syntax.pairs._replace(cdata="<![CDATA[" in turn))
    parser = ReplyParser(None, ReplyFormat(syntax=reply, calls=(syntax,), tools=[TOOL]))
    parts = [*parser.feed_text(probe.until_end_token(probe.written(turn))), *parser.finish()]
    calls = [(part.name, json.loads(part.arguments)) for part in parts if isinstance(part, ToolCall)]
    return syntax if calls == [(TOOL.name, _HARD_ARGUMENTS)] else None


def _with_other_openers(syntax: CallSyntax, probe: TemplateProbe, reply: ReplySyntax) -> CallSyntax:
    """A call may open differently after text, and after reasoning."""
    others = []
    if (call := _locate(probe.turn(calling(ARGUMENTS, text=ANSWER)))) and ANSWER in call.before:
        others.append(call.before.partition(ANSWER)[2])
    after_thought = without_end(reply.bridge, reply.answer_opener) + syntax.opener
    if (call := _locate(probe.turn(calling(ARGUMENTS), THOUGHT_FIELDS))) and THOUGHT in call.before:
        after_thought = reply.after_thought(call.before.partition(THOUGHT)[2])
    if reply.header and syntax.after_name.rstrip().endswith(reply.header[1].strip()):
        # The name is in a header, whose fields come in any order: `<|channel|>commentary to=functions.f<|message|>`
        others.append(reply.header[0] + ANY + syntax.opener)
        syntax = replace(syntax, after_name=ANY + reply.header[1])
    return replace(syntax, opener_after_thought=after_thought, other_openers=tuple(others))


def _locate(text: str) -> _Located | None:
    """The first call in `text`. In what is returned, NAME stands for the tool's name."""
    quote = quoted[1] if (quoted := _QUOTED.search(text)) else ""
    values = list(_literals(text, quote))
    arguments = next(((start, end) for value, start, end in values if value == ARGUMENTS), None)
    name = text.rfind(TOOL.name, 0, max(text.find(TEXT_KEY), 0))

    def cut(start: int, end: int | None) -> str:
        return text[start:end].replace(TOOL.name, NAME)

    if arguments is None:  # <function=f><parameter=a>1</parameter>
        return _locate_pairs(cut(0, name), text[name + len(TOOL.name) :]) if name >= 0 else None
    for value, start, end in values:
        if isinstance(value, dict) and (keys := _keys_of(value)):  # {"name": "f", "arguments": {"a": 1}}
            layout = CallSyntax("", cut(start, arguments[0]), cut(arguments[1], end), keys=keys, quote=quote)
            return _Located(cut(0, start), layout, text[end:])
    if name < 0:
        return None
    head = cut(name, arguments[0])  # f[ARGS]{"a": 1}, or f(a=1)
    brackets = text[arguments[0]] + text[arguments[1] - 1]
    layout = CallSyntax("", head, after_name=head[1:], quote=quote, brackets=brackets)
    return _Located(cut(0, name), layout, text[arguments[1] :])


def _literals(text: str, quote: str) -> Iterator[tuple[Any, int, int]]:
    """The values that open before the first argument, each with its start and end."""
    for bracket in re.finditer(r"[{(]", text[: max(text.find(TEXT_KEY), 0)]):
        with suppress(ValueError):
            value, end = read_literal(text + END, bracket.start(), quote)
            yield value, bracket.start(), end


def _keys_of(call: dict[str, Any]) -> tuple[str, str] | None:
    """Under which the name and the arguments stand. The first is NAME where the name is itself the key."""
    arguments = next((key for key, value in call.items() if value == ARGUMENTS), None)
    name = NAME if arguments == TOOL.name else next((key for key, value in call.items() if value == TOOL.name), None)
    return (name, arguments) if name and arguments else None


def _locate_pairs(before: str, after_name: str) -> _Located | None:
    """What the two arguments both have before their keys, and after their values, is the markup of a pair."""
    if not (match := _PAIRS.match(after_name)):
        return None
    start, before_text, between, before_number, rest = match.groups()
    between, rest = between.replace(TEXT_KEY, NAME), rest.replace(f"</{NUMBER_KEY}", f"</{NAME}", 1)  # <a>1</a>
    before_key = shared_end(start, between)
    after_value = shared_start(between.removesuffix(before_key), rest)
    separator = between.removesuffix(before_key).removeprefix(after_value)
    before_string = before_text if before_text != before_number else ""
    pairs = Pairs(before_key, either(before_text, before_number), before_string, after_value, separator, cdata=False)
    start = start.removesuffix(before_key)
    layout = CallSyntax("", NAME + start, after_name=start, pairs=pairs)
    return _Located(before, layout, without_start(rest, after_value))
