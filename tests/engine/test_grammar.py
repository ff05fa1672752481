import json
import random
import threading
from functools import cache

import numpy as np
import pytest

from localchat.backends.folder_text import read_text
from localchat.engine.grammar import GrammarCompiler
from localchat.errors import UsageError
from localchat.messages import Request, Tool, ToolCall
from localchat.prompt import tool_syntax
from localchat.prompt.reply import THINK_TAGS, ReplyFormat, ReplyParser
from tests.scripted import scripted_model

SIZE = {"type": "object", "properties": {"size": {"enum": ["S", "L"]}}, "required": ["size"]}
TOOLS = (Tool("order", parameters=SIZE), Tool("ping", parameters={"type": "object", "properties": {}}))
SYNTAXES = ["TAGGED", "MINICPM", "GEMMA", "MISTRAL", "MISTRAL_LIST", "BARE"]


@pytest.fixture(scope="module", params=["plain", "added", "control"])
def tokenizer(request, tmp_path_factory):
    """Models spell their tags out, or have tokens for them, which may be control tokens."""
    folder = tmp_path_factory.mktemp("tokenizer")
    tags = ["<tool_call>", "</tool_call>", "<|tool_call>", "<tool_call|>", "[TOOL_CALLS]", "[ARGS]"]
    scripted_model(folder, added=tags if request.param != "plain" else ())
    described = json.loads((folder / "tokenizer.json").read_bytes())
    for token in described["added_tokens"]:
        token["special"] |= request.param == "control"
    (folder / "tokenizer.json").write_text(json.dumps(described))
    return read_text(folder).tokenizer


@cache
def compiler(tokenizer):
    return GrammarCompiler(tokenizer, tokenizer.size)


def compiled(tokenizer, request, syntax=None):
    return compiler(tokenizer).compile(request, syntax, threading.Event())


def wander(tokenizer, request, syntax, seed):
    """The calls of a model that picks any token that is allowed."""
    grammar, chance = compiled(tokenizer, request, syntax), random.Random(seed)
    parser, parts = ReplyParser(tokenizer, ReplyFormat(thinking=THINK_TAGS, syntax=syntax, tools=request.tools)), []
    while (token := int(chance.choice(np.flatnonzero(grammar.allowed())))) not in tokenizer.end_tokens:
        grammar.accept(token)
        parts += parser.feed(token)
    parts += parser.finish()
    assert parts and all(isinstance(part, ToolCall) for part in parts), parts
    return [(call.name, call.arguments) for call in parts]


def allows(tokenizer, schema, text):
    grammar = compiled(tokenizer, Request(schema=schema))
    for token in [*tokenizer.encode_text(text), min(tokenizer.end_tokens)]:
        if not grammar.allowed()[token]:
            return False
        grammar.accept(token)
    return True


@pytest.mark.parametrize("name", SYNTAXES)
def test_required_calls_are_valid_whatever_the_model_does(tokenizer, name):
    syntax, request = getattr(tool_syntax, name), Request(tools=TOOLS, tool_choice="required")
    replies = [wander(tokenizer, request, syntax, seed) for seed in range(20)]
    valid = {("order", '{"size": "S"}'), ("order", '{"size": "L"}'), ("ping", "{}")}
    assert {call for reply in replies for call in reply} == valid
    assert (max(map(len, replies)) > 1) == syntax.parallel
    named = Request(tools=TOOLS, tool_choice="required", tool_name="ping")
    assert wander(tokenizer, named, syntax, 0) == [("ping", "{}")]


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
