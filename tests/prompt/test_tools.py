"""Tools, calls and results, through small templates that each write calls as one family of models does."""

import json

import pytest

from localchat.backends.folder_text import read_text
from localchat.messages import Message, Text, Tool, ToolCall
from localchat.prompt import tool_syntax
from localchat.prompt.reply import THINK_TAGS, ReplyFormat, ReplyParser
from localchat.prompt.template import ChatTemplate
from localchat.prompt.tools import ToolFormat
from tests.scripted import TEMPLATE, scripted_model

TOOL = Tool("weather", "Forecasts.", {"properties": {"city": {"type": "string"}, "days": {"type": "integer"}}})
ARGUMENTS = [{"city": 'Tromsø, "N"\n{a:1}', "days": 3}, {"city": "123"}]
CALLS = tuple(ToolCall(f"call_{n}", "weather", json.dumps(arguments)) for n, arguments in enumerate(ARGUMENTS))
CHAT = [
    Message("user", "Rain?"),
    Message("assistant", "", CALLS),
    *(Message("tool", f"result of {call.id}", tool_call_id=call.id) for call in CALLS),
]
EACH = "{%% for k, v in f.arguments.items() %%}%s{%% endfor %%}"
AS_JSON = '{"name": "{{ f.name }}", "%s": {{ f.arguments | tojson }}}'
FAMILIES = {
    "qwen3": ("TAGGED", f"<tool_call>\n{AS_JSON % 'arguments'}\n</tool_call>"),
    "qwen3.5": (
        "TAGGED",
        "<tool_call>\n<function={{ f.name }}>\n"
        + EACH % "<parameter={{ k }}>\n{{ v }}\n</parameter>\n"
        + "</function>\n</tool_call>",
    ),
    "glm": (
        "TAGGED",
        "<tool_call>{{ f.name }}" + EACH % "<arg_key>{{ k }}</arg_key><arg_value>{{ v }}</arg_value>" + "</tool_call>",
    ),
    "minicpm": (
        "MINICPM",
        '<function name="{{ f.name }}">' + EACH % '<param name="{{ k }}"><![CDATA[{{ v }}]]></param>' + "</function>",
    ),
    "gemma": (
        "GEMMA",
        "<|tool_call>call:{{ f.name }}{{ '{' }}"
        + EACH % """{{ k }}:{{ '<|"|>' ~ v ~ '<|"|>' if v is string else v }}{{ '' if loop.last else ',' }}"""
        + "}<tool_call|>",
    ),
    "mistral": ("MISTRAL", "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}"),
    "mistral nemo": ("MISTRAL_LIST", f"[TOOL_CALLS][{AS_JSON % 'arguments'}]"),
    "llama": (
        "BARE",
        "{{ raise_exception('one call at a time') if loop.length > 1 else '' }}" + AS_JSON % "parameters",
    ),
}


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    scripted_model(folder)
    return read_text(folder).tokenizer


def template_with(call, offer="{{ tools | tojson }}"):
    return (
        f"{{% if tools %}}{offer}{{% endif %}}"
        "{% for m in messages %}{{ m.role }}<|end_header_id|>{{ m.content }}"
        f"{{% for c in m.tool_calls or [] %}}{{% set f = c.function %}}{call}{{% endfor %}}<|im_end|>{{% endfor %}}"
    )


def rendered(source, tokenizer, tools=(TOOL,)):
    template = ChatTemplate(source, tokenizer)
    form = ToolFormat(template)
    return template.render(*form.prepare(CHAT, tools)), form.syntax


def parse(text, tokenizer, syntax=tool_syntax.TAGGED, tool=TOOL):
    parser = ReplyParser(tokenizer, ReplyFormat(thinking=THINK_TAGS, syntax=syntax, tools=[tool]))
    parts = [part for token in tokenizer.encode_text(text) for part in parser.feed(token)] + parser.finish()
    calls = [json.loads(part.arguments) for part in parts if isinstance(part, ToolCall)]
    return "".join(part.text for part in parts if isinstance(part, Text)), calls


def calls_in(prompt, tokenizer, syntax):
    turns = [turn.partition("<|im_end|>")[0] for turn in prompt.split("assistant<|end_header_id|>")[1:]]
    return [call for turn in turns for call in parse(turn, tokenizer, syntax)[1]]


@pytest.mark.parametrize("family", FAMILIES)
def test_what_a_template_writes_is_read_back(tokenizer, family):
    name, call = FAMILIES[family]
    prompt, syntax = rendered(template_with(call), tokenizer)
    assert syntax is getattr(tool_syntax, name) and "You can call" not in prompt
    assert calls_in(prompt, tokenizer, syntax) == ARGUMENTS and prompt.count("result of") == 2


@pytest.mark.parametrize("family", FAMILIES)
def test_an_enforced_call_is_read_in_every_syntax(tokenizer, family):
    syntax = getattr(tool_syntax, FAMILIES[family][0])
    text = syntax.before_arguments.replace("NAME", "weather") + CALLS[0].arguments + syntax.after_arguments
    assert parse(text, tokenizer, syntax) == ("", ARGUMENTS[:1])


@pytest.mark.parametrize(
    "source",
    [TEMPLATE, template_with("<invoke {{ f.name }}>{{ f.arguments }}"), template_with(f"<act>{AS_JSON % 'args'}")],
    ids=["ignores tools", "unknown syntax", "json in unknown tags"],
)
def test_other_templates_get_the_generic_form(tokenizer, source):
    prompt, syntax = rendered(source, tokenizer)
    assert syntax is tool_syntax.TAGGED and prompt.count("Forecasts.") == 1 and "You can call" in prompt
    assert prompt.count("<tool_response>\nresult of") == 2
    assert parse(prompt.partition("Rain?")[2], tokenizer)[1] == ARGUMENTS


def test_a_template_that_drops_calls_keeps_its_own_instructions(tokenizer):
    prompt, syntax = rendered(template_with("", "Use <tool_call> with {{ tools | tojson }}"), tokenizer)
    assert "You can call" not in prompt and calls_in(prompt, tokenizer, syntax) == ARGUMENTS


def test_a_tool_without_parameters_can_be_looped_over(tokenizer):
    offer = (
        "{% for t in tools %}{{ t.function.name }} {{ t.function.parameters.properties.items() | list }}{% endfor %}"
    )
    assert rendered(template_with(FAMILIES["qwen3"][1], offer), tokenizer, [Tool("now")])[0].startswith("now []")


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "weather", "arguments": {"city": "Os',
        '<tool_call>{"name": "weather", "arguments": {"days": NaN}}</tool_call>',
        '<tool_call>{"name": "weather", "arguments": [1]}</tool_call>',
        "<tool_call>[]</tool_call>",
    ],
)
def test_a_broken_call_is_shown_as_text(tokenizer, text):
    assert parse(text, tokenizer) == (text, [])


def test_json_that_names_no_tool_is_an_answer(tokenizer):
    assert parse('{"name": "Rex"}', tokenizer, tool_syntax.BARE) == ('{"name": "Rex"}', [])


def test_odd_arguments_and_schemas_still_give_valid_json(tokenizer):
    half_emoji = "<tool_call>{'name': 'weather', 'arguments': {'city': '\\ud83d', 'hot': True}}</tool_call>"
    assert parse(half_emoji, tokenizer)[1] == [{"city": "\ufffd", "hot": True}]
    odd = Tool("weather", parameters={"properties": {"days": {"anyOf": 5}}})
    text = "<tool_call><function=weather><parameter=days>3</parameter></function></tool_call>"
    assert parse(text, tokenizer, tool=odd)[1] == [{"days": 3}]
