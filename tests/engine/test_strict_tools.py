"""With `strict_tools`, a reply is free until a call begins."""

import json
import random
import subprocess
import threading
from functools import cache

import numpy as np
import pytest

from localchat.engine import schema_trial
from localchat.engine.lazy_grammar import LazyGrammar, ToolGrammars
from localchat.messages import Message, Request, Tool, ToolCall, ToolCallText
from localchat.prompt.builder import PromptBuilder
from localchat.prompt.reply import ReplyParser
from tests.engine.test_grammar import QUESTION, SIZE, TEMPLATES, TOOLS, compiler, tokenizer  # noqa: F401
from tests.engine.test_schema_limits import SLOW, TEXT, chain
from tests.engines import Engine
from tests.prompt.templates import ARGUMENTS, CALLS, TOOL, text_of

TAGGED = TEMPLATES["json in tags"]


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def calls_of(parts):
    return [(part.name, json.loads(part.arguments)) for part in parts if isinstance(part, ToolCall)]


def strict(engine, reply, tools=TOOLS, **fields):
    return engine.ask(f"say:{reply}", tools=tools, **{"strict_tools": True, "max_tokens": 400} | fields)


@cache
def tool_grammars(vocabulary):
    return ToolGrammars(compiler(vocabulary), vocabulary)


@cache
def builder_for(vocabulary, template):
    return PromptBuilder(vocabulary, template, 4096)


class Writer:
    """A reply under the lazy grammar, with no model."""

    def __init__(self, vocabulary, template, tools):
        self.vocabulary, self.parts = vocabulary, []
        self.builder = builder_for(vocabulary, template)
        prompt = self.builder.build(Request(QUESTION, tools=TOOLS, strict_tools=True))
        reply_format = prompt.reply_format._replace(tools=tools)
        self.parser = ReplyParser(vocabulary, reply_format)
        matchers = tool_grammars(vocabulary).matchers(reply_format, threading.Event())
        self.grammar = LazyGrammar(matchers, self.parser, vocabulary)

    def as_the_template_writes(self, calls):
        results = (Message("tool", "done", tool_call_id=each.id) for each in calls)
        chat = Request((*QUESTION, Message("assistant", "", calls), *results), tools=(TOOL,))
        prompt = text_of(self.vocabulary, self.builder.build(Request(QUESTION, tools=(TOOL,))))
        whole = text_of(self.vocabulary, self.builder.build(chat)).removeprefix(prompt)
        return whole.partition("<|im_end|>")[0].partition("<|call|>")[0]

    def add(self, token):
        self.grammar.accept(token)
        self.parts += self.parser.feed(token)

    def write(self, text, until_held=False):
        """Whether all of it is allowed."""
        for token in self.vocabulary.encode_prompt(text):
            allowed = self.grammar.allowed(self.vocabulary.size)
            if allowed is not None and until_held:
                break
            if not (self.grammar.admits(token) if allowed is None else allowed[token]):
                return False
            self.add(token)
        return True


@pytest.mark.parametrize("form", TEMPLATES)
def test_a_good_call_is_left_as_the_model_writes_it(tokenizer, form):  # noqa: F811
    backwards = [dict(reversed(arguments.items())) for arguments in ARGUMENTS]
    calls = tuple(ToolCall(each.id, each.name, json.dumps(a)) for each, a in zip(CALLS, backwards, strict=True))
    writer = Writer(tokenizer, TEMPLATES[form], (*TOOLS, TOOL))
    text = writer.as_the_template_writes(calls)
    assert writer.write(text), text
    wanted = backwards[: 1 if form in ("bare json", "channels") else 2]
    assert calls_of(writer.parts + writer.parser.finish()) == [(TOOL.name, arguments) for arguments in wanted]
    streamed = "".join(part.text for part in writer.parts if isinstance(part, ToolCallText))
    assert "Tromsø" in streamed and "".join(streamed.split()) in "".join(text.split())


@pytest.mark.parametrize("form", TEMPLATES)
def test_a_call_that_has_begun_is_valid_whatever_the_model_does(tokenizer, form):  # noqa: F811
    seen = []
    for seed in range(12):
        writer, chance = Writer(tokenizer, TEMPLATES[form], TOOLS), random.Random(seed)
        assert writer.write(writer.as_the_template_writes((ToolCall("1", "order", '{"size": "S"}'),)), until_held=True)
        while (allowed := writer.grammar.allowed(tokenizer.size)) is not None:
            writer.add(int(chance.choice(np.flatnonzero(allowed))))
        [made] = calls_of(writer.parts + writer.parser.finish())
        assert made in [("order", {"size": "S"}), ("order", {"size": "L"}), ("ping", {})]
        seen.append(made)
    assert ("order", {"size": "L"}) in seen


def test_other_spellings_of_a_value_are_allowed(scripted_engine):
    vocabulary = scripted_engine().backend.text.tokenizer
    tools = (TOOL, Tool("switch", parameters={"properties": {"on": {"type": "boolean"}}}))
    markup = "<tool_call>\n<function=switch>\n<parameter=on>\nTrue\n</parameter>\n</function>\n</tool_call>"
    compact = '<tool_call>{"name":"weather","arguments":{"city":"Troms\\u00f8","units":[1,2]}}</tool_call>'
    for form, text, wanted in [
        ("function and parameters", markup, ("switch", {"on": True})),
        ("json in tags", compact, ("weather", {"city": "Tromsø", "units": [1, 2]})),
    ]:
        writer = Writer(vocabulary, TEMPLATES[form], tools)
        assert writer.write(text) and calls_of(writer.parts) == [wanted]


def test_text_reasoning_and_later_calls_stay_free_and_each_call_is_held(scripted_engine):
    said = f"<think>\nNo {call('x')} yet.\n</think>\n\nOne moment.\n{call('ping')}\n{call('order', size='X')}"
    engine = scripted_engine(template=TAGGED)
    reply = strict(engine, said)
    assert (reply.reasoning, reply.text) == (f"No {call('x')} yet.\n", "One moment.\n")
    assert calls_of(reply) == [("ping", {}), ("order", {"size": "L"})]
    assert "".join(part.text for part in reply.of(ToolCallText)) == call("ping") + call("order", size="L")
    assert len(reply.of(ToolCallText)) > 20 and reply.done.finish_reason == "tool_calls"
    loose = strict(engine, said, strict_tools=False)
    assert calls_of(loose)[1] == ("order", {"size": "X"}) and not loose.of(ToolCallText)


def test_a_call_right_after_a_long_one_is_held(scripted_engine):
    said = call("weather", city="a" * 1500) + call("order", size="X")
    reply = strict(
        scripted_engine({"window": 8192}, template=TAGGED, window=8192), said, (*TOOLS, TOOL), max_tokens=2000
    )
    assert calls_of(reply)[1] == ("order", {"size": "L"})


@pytest.mark.parametrize(
    "added", [[".<tool"], ['call>\n{"name": "or'], ['call>\n{"name": "order", "arguments": {"size": "X']]
)
def test_an_opener_may_share_its_tokens_with_other_text(scripted_engine, added):
    engine = scripted_engine(template=TAGGED, added=added, replies={"go": f"Yes.{call('order', size='X')}"})
    reply = engine.ask("go", tools=TOOLS, strict_tools=True, max_tokens=120)
    assert reply.text.startswith("Yes.") and ("order", {"size": "X"}) not in calls_of(reply)
    assert calls_of(reply) == [("order", {"size": "L"})] * ("X" not in added[0])


def test_json_that_names_no_tool_is_an_answer(scripted_engine):
    reply = strict(scripted_engine(template=TEMPLATES["bare json"]), '{"name": "orderly", "age": 3}')
    assert reply.text == '{"name": "orderly", "age": 3}' and not reply.of(ToolCallText)


def test_draft_tokens_do_not_get_past_the_grammar(scripted_engine):
    engine = scripted_engine(template=TAGGED)
    steps = engine.watch()
    assert calls_of(strict(engine, call("order", size="X"))) == [("order", {"size": "L"})]
    assert any(step.logits > 1 for step in steps)


# A schema, a value that it allows, and one that is refused even so.
AWKWARD = {
    "look-ahead": (TEXT | {"pattern": "^(?!-).+$", "maxLength": 3}, "abc", "abcd"),
    "uniqueItems": ({"type": "array", "items": TEXT, "uniqueItems": True}, ["a"], [1]),
    "not": (TEXT | {"not": {"const": "a"}}, "b", 1),
    "huge bounds": ({"type": "integer", "minimum": -1e308, "maximum": 1e308}, 7, "7"),
    "unknown format": (TEXT | {"format": "path"}, "a", 1),
    "contradiction": ({"type": "integer", "minimum": 2, "maximum": 1}, 7, "7"),
    "too deep": ({"type": "object"} | chain(600), {"a": {}}, 1),
    "slow": (TEXT | SLOW, "a", 1),
    "a sibling's": ({"$ref": "#/properties/size"}, "S", "X"),
}


def test_a_tool_is_held_to_as_much_as_can_be_enforced(scripted_engine, monkeypatch):
    monkeypatch.setattr(schema_trial, "MAX_CPU_SECONDS", 0.5)
    vocabulary = scripted_engine().backend.text.tokenizer
    tools = [
        Tool(name, parameters=SIZE | {"properties": SIZE["properties"] | {"a": schema}})
        for name, (schema, _, _) in AWKWARD.items()
    ]
    tools += [
        *TOOLS,
        Tool("broken", parameters={"properties": 5}),
        Tool("open", parameters={"additionalProperties": True}),
    ]

    def allows(text):
        return Writer(vocabulary, TAGGED, tuple(tools)).write(text)

    for name, (_, good, bad) in AWKWARD.items():
        assert allows(call(name, a=good, size="S")), name
        assert not allows(call(name, a=bad, size="S")) and not allows(call(name, a=good, size="X")), name
    assert allows(call("broken", x=1)) and allows(call("open", x=1))
    assert not allows(call("broken").replace("{}", "[]")) and not allows(call("unknown"))
    assert not allows(call("order")) and not allows(call("order", size="S", more=1))
    assert not allows(call("order", size="S").replace('"S"', '"S", "size": "S"'))


def test_tools_are_compiled_once(scripted_engine, monkeypatch):
    engine, trials, popen = scripted_engine(template=TAGGED), [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: trials.append(popen(*a, **k)) or trials[-1])
    for tools in (TOOLS, TOOLS, TOOLS[:1]):
        assert strict(engine, "Hello.", tools).text == "Hello."
    assert len(trials) == 1


@pytest.mark.real
def test_a_real_model_keeps_an_optional_argument_that_the_schema_lists_first(tool_model):
    properties = {"days": {"type": "integer"}, "unit": {"enum": ["C", "F"]}, "city": TEXT}
    tool = Tool("forecast", "The weather.", {"type": "object", "properties": properties, "required": ["city"]})
    reply = Engine(tool_model, window=1024).ask("Get the forecast for Oslo, 3 days.", tools=(tool,), strict_tools=True)
    [(name, arguments)] = calls_of(reply)
    assert (name, arguments["city"], arguments["days"]) == ("forecast", "Oslo", 3)
    assert "Oslo" in "".join(part.text for part in reply.of(ToolCallText))
