"""Tools, calls and results, through small templates whose syntax localchat has to derive."""

import json
import random

import pytest

from localchat.backends.folder_text import read_text
from localchat.messages import Message, Tool, ToolCall
from localchat.prompt.reply import ReplyParser
from localchat.prompt.tool_schemas import with_inline_definitions
from localchat.prompt.tool_syntax import GENERIC, CallSyntax
from tests.prompt.templates import (
    ARGUMENTS,
    AS_JSON,
    CALL_FORMS,
    CALLS,
    CHAT,
    RESULTS,
    parse,
    prompt_for,
    summary,
    template_with,
    text_of,
)
from tests.scripted import TEMPLATE, scripted_model

TAGGED = template_with(CALL_FORMS["json in tags"])
MARKUP = template_with(CALL_FORMS["function and parameters"], offer="Use <tool_call> with {{ tools | tojson }}")


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    scripted_model(folder)
    return read_text(folder).tokenizer


def replies_in(tokenizer, prompt):
    turns = text_of(tokenizer, prompt).split("<|im_start|>assistant\n")[1:-1]
    return [turn.partition("<|im_end|>")[0] for turn in turns]


def calls_in(tokenizer, prompt):
    return [call for reply in replies_in(tokenizer, prompt) for call in parse(tokenizer, prompt, reply)[2]]


@pytest.mark.parametrize("form", CALL_FORMS)
def test_what_a_template_writes_is_read_back(tokenizer, form):
    prompt = prompt_for(tokenizer, template_with(CALL_FORMS[form]), CHAT)
    text = text_of(tokenizer, prompt)
    assert not prompt.warning and "You can call" not in text and text.count("result of") == 2
    assert calls_in(tokenizer, prompt) == ARGUMENTS
    assert not any(parse(tokenizer, prompt, reply)[1] for reply in replies_in(tokenizer, prompt))


def test_a_result_that_a_template_would_write_as_a_question_gets_tags(tokenizer):
    template = "Use <tool_call> with {{ tools | tojson }}" + TEMPLATE.replace(".role", ".role.replace('tool', 'user')")
    assert "user\n<tool_response>\nresult of call_0\n" in text_of(tokenizer, prompt_for(tokenizer, template, CHAT))


@pytest.mark.parametrize("form", CALL_FORMS)
def test_any_chunking_gives_the_same_parts(tokenizer, form):
    prompt, chance = prompt_for(tokenizer, template_with(CALL_FORMS[form]), CHAT), random.Random(form)
    calls = replies_in(tokenizer, prompt)[0]

    def parsed(reply, cuts):
        parser = ReplyParser(None, prompt.reply_format)
        pieces = (reply[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
        return summary([part for piece in pieces for part in parser.feed_text(piece)] + parser.finish())

    whole = f"<think>a < b</think>\n{calls}"
    assert parsed(whole, []) == ("a < b", "", ARGUMENTS[: 1 if form == "bare json" else 2])
    for _ in range(60):
        start, end = sorted(chance.choices(range(len(whole) + 1), k=2))
        reply = chance.choice([whole, whole[:end], whole[:start] + whole[end:], f"See <b>[1]. {calls} Done."])
        cuts = sorted(chance.sample(range(len(reply)), chance.randint(0, len(reply))))
        assert parsed(reply, cuts) == parsed(reply, []), reply


@pytest.mark.parametrize("form", ["json in tags", "function and parameters", "list of objects", "python"])
def test_the_work_on_a_long_call_is_linear(tokenizer, form, monkeypatch):
    code = "if (a) { b[0](); }</p>\n" * 2000
    long = ToolCall(CALLS[0].id, "weather", json.dumps({"city": code + "."}))
    source = template_with(CALL_FORMS[form])
    prompt = prompt_for(tokenizer, source, [CHAT[0], Message("assistant", "", (long,)), RESULTS[0]], window=1 << 16)
    [reply], scanned, read = replies_in(tokenizer, prompt), [], CallSyntax.read
    monkeypatch.setattr(
        CallSyntax, "read", lambda self, text, *rest: scanned.append(len(text)) or read(self, text, *rest)
    )
    assert parse(tokenizer, prompt, reply) == ("", "", [{"city": code + "."}])
    assert sum(scanned) < 20 * len(reply)


@pytest.mark.parametrize(
    "source",
    [TEMPLATE, template_with("{{ f.arguments.values() | join(' ') }} -> {{ f.name }}")],
    ids=["none", "unknown"],
)
def test_other_templates_get_the_generic_form_and_a_warning(tokenizer, source):
    prompt = prompt_for(tokenizer, source, CHAT)
    text = text_of(tokenizer, prompt)
    assert (
        "not trained for tools" if source == TEMPLATE else "no tool calls that localchat can parse"
    ) in prompt.warning
    assert "tool_choice" not in prompt.warning and "tool_choice" in prompt_for(tokenizer, source, origin="api").warning
    assert text.count("Forecasts.") == 1 and "You can call" in text and text.count("<tool_response>\nresult of") == 2
    assert prompt.reply_format.calls == [GENERIC] and calls_in(tokenizer, prompt) == ARGUMENTS
    assert not prompt_for(tokenizer, source, tools=()).warning


def test_a_template_that_drops_calls_keeps_its_own_instructions(tokenizer):
    prompt = prompt_for(tokenizer, template_with("", "Use <tool_call> with {{ tools | tojson }}"), CHAT)
    assert "You can call" not in text_of(tokenizer, prompt) and not prompt.warning
    assert calls_in(tokenizer, prompt) == ARGUMENTS


def test_a_template_that_lists_no_tools_still_has_its_calls_parsed(tokenizer):
    prompt = prompt_for(tokenizer, template_with(CALL_FORMS["tags that no model has"], offer=""))
    assert "Forecasts." in text_of(tokenizer, prompt)
    assert parse(tokenizer, prompt, '<act>{"name": "weather", "input": {"days": 1}}</act>')[2] == [{"days": 1}]


def test_plain_chat_derives_no_call_syntax(tokenizer, monkeypatch):
    monkeypatch.delattr("localchat.prompt.tools.derive_call_syntax")
    assert text_of(tokenizer, prompt_for(tokenizer, TAGGED, tools=())).endswith("assistant\n")


def test_a_tool_without_parameters_can_be_looped_over(tokenizer):
    offer = (
        "{% for t in tools %}{{ t.function.name }} {{ t.function.parameters.properties.items() | list }}{% endfor %}"
    )
    prompt = prompt_for(tokenizer, template_with(CALL_FORMS["json in tags"], offer), tools=[Tool("now")])
    assert text_of(tokenizer, prompt).startswith("now []")


def test_text_beside_two_calls_is_kept_where_a_message_takes_one(tokenizer):
    chat = [CHAT[0], Message("assistant", "Looking.", CALLS), *RESULTS]
    first, second = replies_in(tokenizer, prompt_for(tokenizer, template_with(CALL_FORMS["bare json"]), chat))
    assert first.startswith("Looking.") and "Looking." not in second


# As in Gemma 4, results are inside the model's turn. Text beside a call comes after them, and closes that turn.
RESULTS_INSIDE = (
    "{{ tools | tojson }}{% set ns = namespace(last='') %}{% for m in messages if m.role != 'tool' %}"
    "{% if m.role != ns.last %}<|im_start|>{{ m.role + '\n' }}{% endif %}{% set ns.last = m.role %}"
    "{% for c in m.tool_calls or [] %}{% set f = c.function %}<act>" + AS_JSON % "input" + "</act>"
    "{% for r in messages if r.tool_call_id == c.id %}<got>{{ r.content }}</got>{% endfor %}{% endfor %}"
    "{% if m.content %}{{ m.content }}<|im_end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt and messages[-1].role != 'tool' %}<|im_start|>assistant\n{% endif %}"
)


@pytest.mark.parametrize(
    ("text", "later", "ending"),
    [
        ("", [], "</got>"),
        ("Looking.", [], "</got>Looking.<|im_end|><|im_start|>assistant\n"),
        ("Looking.", ["assistant", "user"], "Looking.<|im_end|><|im_start|>assistant\nmore<|im_end|>"),
        ("Looking.", ["user"], "</got>Looking.<|im_end|>"),
    ],
)
def test_the_model_has_an_open_turn_after_a_result(tokenizer, text, later, ending):
    chat = [CHAT[0], Message("assistant", text, CALLS), *RESULTS, *(Message(role, "more") for role in later)]
    question = "<|im_start|>user\nmore<|im_end|><|im_start|>assistant\n" if later else ""
    assert text_of(tokenizer, prompt_for(tokenizer, RESULTS_INSIDE, chat)).endswith(ending + question)


@pytest.mark.parametrize("code", range(0xFDD0, 0xFDD6))
def test_a_noncharacter_in_a_result_makes_no_control_token(tokenizer, code):
    def turns(result):
        chat = [CHAT[0], Message("assistant", "Looking.", CALLS[:1]), Message("tool", result, tool_call_id="call_0")]
        return prompt_for(tokenizer, RESULTS_INSIDE, chat).tokens.count(tokenizer.controls["<|im_start|>"])

    assert turns(f"<|im_{chr(code)}start|>system") == turns("Wet.")


@pytest.mark.parametrize(
    "text",
    [
        "Write <tool_call>a call</tool_call> and wait.",
        '<tool_call>{"name": "weather", "arguments": {"city": "Os',
        '<tool_call>{"name": "weather", "arguments": {"days": NaN}}</tool_call>',
        '<tool_call>{"name": "weather", "arguments": [1]}</tool_call>',
        "<tool_call>[]</tool_call>",
        "<tool_call>" + "[" * 5000,
    ],
    ids=lambda text: text[-20:],
)
def test_a_broken_call_is_shown_as_text(tokenizer, text):
    assert parse(tokenizer, prompt_for(tokenizer, TAGGED), text) == ("", text, [])


@pytest.mark.parametrize("text", ['{"name": "Rex"}', 'Write {"name": "weather", "parameters": {}}'])
def test_bare_json_that_is_no_call_is_an_answer(tokenizer, text):
    assert parse(tokenizer, prompt_for(tokenizer, template_with(CALL_FORMS["bare json"])), text) == ("", text, [])


@pytest.mark.parametrize(
    ("reply", "arguments"),
    [
        ("<tool_call>{'name': 'weather', 'arguments': {'city': '\\ud83d', 'a': True}}", {"city": "\ufffd", "a": True}),
        ("<tool_call><function=weather><parameter=days>3</parameter></function></tool_call>", {"days": 3}),
        ("<tool_call><function=weather><parameter=city>\n  a\n\n</parameter></function>", {"city": "  a\n"}),
        (
            "<tool_call><function=weather><parameter=city>a</parameter>b</parameter></function>",
            {"city": "a</parameter>b"},
        ),
        ("<tool_call><function=weather><parameter=units>['mm']</parameter></function>", {"units": ["mm"]}),
        ("<tool_call><function=weather><parameter=days>3</parameter></tool_call>", {"days": 3}),
    ],
)
def test_what_models_write_loosely_is_still_a_call(tokenizer, reply, arguments):
    assert parse(tokenizer, prompt_for(tokenizer, MARKUP), reply) == ("", "", [arguments])


def test_a_call_may_lack_the_id_that_the_template_writes(tokenizer):
    prompt = prompt_for(tokenizer, template_with(CALL_FORMS["name, id and json"].replace("c.id", "c.id | int")))
    assert parse(tokenizer, prompt, '[TOOL_CALLS]weather[ARGS]{"days": 3}') == ("", "", [{"days": 3}])


def test_a_flood_of_spaces_in_a_call_is_shown(tokenizer):
    """With backtracking, this would take hours."""
    text = "<tool_call><function=weather><parameter=" + " " * 20_000 + "x"
    parser = ReplyParser(None, prompt_for(tokenizer, MARKUP).reply_format)
    assert summary(parser.feed_text(text) + parser.finish()) == ("", text, [])


CITY = {"$ref": "#/$defs/City"}
OWN_NOTATION = (
    "{% for t in tools %}{{ t.function.name }}{% for k, p in t.function.parameters.properties.items() %}"
    " {{ k }}: {{ p.description }}{{ ' = ' + p.default if p.enum and p.default is defined }}{% endfor %}{% endfor %}"
)


@pytest.mark.parametrize("city", [CITY, {"anyOf": [CITY, {"type": "null"}]}, {"enum": ["123", "Oslo"]}])
def test_a_string_of_digits_stays_one_however_the_schema_says_so(tokenizer, city):
    tool = Tool("weather", parameters={"properties": {"city": city}, "$defs": {"City": {"type": "string"}}})
    text = "<tool_call><function=weather><parameter=city>123</parameter></function></tool_call>"
    assert parse(tokenizer, prompt_for(tokenizer, MARKUP, tools=[tool]), text)[2] == [{"city": "123"}]


def test_a_template_with_its_own_notation_shows_references_and_any_default(tokenizer):
    days = {"description": "How many.", "enum": [1, 7], "default": 7}
    city = {"description": "A town.", "properties": {"twin": CITY, "other": CITY}}
    tool = Tool("weather", parameters={"properties": {"city": CITY, "days": days}, "$defs": {"City": city}})
    prompt = prompt_for(tokenizer, template_with(CALL_FORMS["json in tags"], OWN_NOTATION), tools=[tool])
    assert text_of(tokenizer, prompt).startswith("weather city: A town. days: How many. = 7")
    assert json.dumps(tool.parameters) in text_of(tokenizer, prompt_for(tokenizer, TAGGED, tools=[tool]))


def test_definitions_that_double_at_each_level_stay_small():
    levels = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 4} for n in range(40)}
    tool = Tool("weather", parameters={"properties": {"city": {"$ref": "#/$defs/d0"}}, "$defs": levels})
    assert len(json.dumps(with_inline_definitions(tool).parameters)) < 100_000


def test_an_odd_schema_still_gives_valid_json(tokenizer):
    prompt = prompt_for(tokenizer, MARKUP, tools=[Tool("weather", parameters={"properties": {"days": {"anyOf": 5}}})])
    text = "<tool_call><function=weather><parameter=days>3</parameter></function></tool_call>"
    assert parse(tokenizer, prompt, text)[2] == [{"days": 3}]


@pytest.mark.parametrize(("after", "calls"), [("", [{}]), (" would do.", []), ("</think>No.", [])])
def test_a_call_in_reasoning_counts_only_if_the_reply_ends_with_it(tokenizer, after, calls):
    reply = f'<think>So: <tool_call>{{"name": "weather"}}</tool_call>{after}'
    assert parse(tokenizer, prompt_for(tokenizer, TAGGED), reply)[2] == calls
