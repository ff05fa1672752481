import json
import random
import threading
from functools import cache

import numpy as np
import pytest

from localchat.backends.folder_text import read_text
from localchat.engine.grammar import GrammarCompiler
from localchat.errors import UsageError
from localchat.messages import Message, Request, Text, Tool, ToolCall
from localchat.prompt.builder import PromptBuilder
from localchat.prompt.reply import ReplyFormat, ReplyParser
from tests.prompt.templates import CALL_FORMS, CHANNEL_TOKENS, CHANNELS, template_with
from tests.scripted import scripted_model

SIZE = {"type": "object", "properties": {"size": {"enum": ["S", "L"]}}, "required": ["size"]}
TOOLS = (Tool("order", parameters=SIZE), Tool("ping", parameters={"type": "object", "properties": {}}))
TEMPLATES = {form: template_with(call) for form, call in CALL_FORMS.items()} | {"channels": CHANNELS}
QUESTION = (Message("user", "One, please."),)


@pytest.fixture(scope="module", params=["plain", "added", "control"])
def tokenizer(request, tmp_path_factory):
    """Models spell their tags out, or have tokens for them, which may be control tokens."""
    folder = tmp_path_factory.mktemp("tokenizer")
    tags = ["<tool_call>", "</tool_call>", "<|tool_call>", "<tool_call|>", "[TOOL_CALLS]", "[ARGS]"]
    scripted_model(folder, added=tags + CHANNEL_TOKENS if request.param != "plain" else ())
    described = json.loads((folder / "tokenizer.json").read_bytes())
    for token in described["added_tokens"]:
        token["special"] |= request.param == "control" or token["content"] in CHANNEL_TOKENS
    (folder / "tokenizer.json").write_text(json.dumps(described))
    return read_text(folder).tokenizer


@cache
def compiler(tokenizer):
    return GrammarCompiler(tokenizer, tokenizer.size)


def compiled(tokenizer, request, reply_format=None):
    return compiler(tokenizer).compile(request, reply_format or ReplyFormat(), threading.Event())


def wander(tokenizer, request, template, seeds):
    """For each seed, the reply of a model that closes its reasoning and then picks any token that is allowed."""
    reply_format = PromptBuilder(tokenizer, template, 4096).build(request).reply_format
    assert reply_format.starts_thinking == request.think
    closer = reply_format.syntax.thought_closer if request.think else ""
    grammars = [compiled(tokenizer, request, reply_format) for _ in range(seeds)]
    for seed, grammar in enumerate(grammars):
        parser, chance = ReplyParser(tokenizer, reply_format), random.Random(seed)
        parts = [part for token in tokenizer.encode_prompt(closer) for part in parser.feed(token)]
        while (token := int(chance.choice(np.flatnonzero(grammar.allowed())))) not in tokenizer.end_tokens:
            grammar.accept(token)
            parts += parser.feed(token)
        yield parts + parser.finish()


def allows(tokenizer, schema, text):
    grammar = compiled(tokenizer, Request(schema=schema))
    for token in [*tokenizer.encode_text(text), min(tokenizer.end_tokens)]:
        if not grammar.allowed()[token]:
            return False
        grammar.accept(token)
    return True


@pytest.mark.parametrize("think", [False, True])
@pytest.mark.parametrize("form", TEMPLATES)
def test_required_calls_are_valid_whatever_the_model_does(tokenizer, form, think):
    if form == "channels" and "<|call|>" not in tokenizer.controls:
        pytest.skip("a model with channels has tokens for them")
    request = Request(QUESTION, tools=TOOLS, tool_choice="required", think=think)
    replies = list(wander(tokenizer, request, TEMPLATES[form], 20))
    assert all(reply and all(isinstance(part, ToolCall) for part in reply) for reply in replies), replies
    valid = {("order", '{"size": "S"}'), ("order", '{"size": "L"}'), ("ping", "{}")}
    assert {(call.name, call.arguments) for reply in replies for call in reply} == valid
    assert (max(map(len, replies)) > 1) == (form not in ("bare json", "channels"))
    named = Request(QUESTION, tools=TOOLS, tool_choice="required", tool_name="ping", think=think)
    [[call]] = wander(tokenizer, named, TEMPLATES[form], 1)
    assert (call.name, call.arguments) == ("ping", "{}")


@pytest.mark.parametrize("think", [False, True])
@pytest.mark.parametrize("form", ["json in tags", "channels"])
def test_a_schema_gives_only_its_json(tokenizer, form, think):
    for reply in wander(tokenizer, Request(QUESTION, schema=SIZE, think=think), TEMPLATES[form], 5):
        assert "".join(part.text for part in reply if isinstance(part, Text)) in ('{"size": "S"}', '{"size": "L"}')


@pytest.mark.parametrize(
    ("schema", "text", "allowed"),
    [
        (SIZE, '{"size": "S"}', True),
        (SIZE, "{}", False),
        (SIZE, '{"size": "S", "more": 1}', False),
        ({"type": "array", "items": SIZE}, '[{"size": "S", "more": 1}]', False),
        (SIZE | {"additionalProperties": True}, '{"size": "S", "more": 1}', True),
        (SIZE | {"required": ["size", "more"]}, '{"size": "S", "more": 1}', True),
        ({"allOf": [SIZE, {"properties": {"more": {}}}]}, '{"size": "S", "more": 1}', True),
        ({"type": "object"}, '{"any": ["thing é"]}', True),
        ({"type": "object"}, "[]", False),
    ],
)
def test_what_a_schema_allows(tokenizer, schema, text, allowed):
    assert allows(tokenizer, schema, text) == allowed


@pytest.mark.parametrize(
    "schema", [{"not": {"type": "string"}}, {"type": "nothing"}, {"properties": 5}, {"$ref": "#/x"}]
)
def test_a_schema_that_cannot_be_enforced_is_refused(tokenizer, schema):
    with pytest.raises(UsageError, match="cannot be enforced"):
        compiled(tokenizer, Request(schema=schema))


def test_a_schema_cannot_read_a_file(tokenizer, tmp_path):
    (tmp_path / "size.json").write_text(json.dumps(SIZE))
    with pytest.raises(UsageError):
        compiled(tokenizer, Request(schema={"$ref": (tmp_path / "size.json").as_uri()}))
