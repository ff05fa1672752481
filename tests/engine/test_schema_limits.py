"""A schema is compiled off the generation loop, or refused at a stated limit."""

import subprocess
import threading

import pytest

from localchat.engine import grammar, schema_trial
from localchat.engine.protocol import Cancel
from localchat.messages import Done, Failure, Tool
from tests.conftest import wait_for
from tests.engines import chat

TEXT = {"type": "string"}
LINKS = {
    "ref": lambda ref: ref,
    "property": lambda ref: {"type": "object", "properties": {"a": ref}},
    "items": lambda ref: {"type": "array", "items": ref},
    "anyOf": lambda ref: {"anyOf": [ref, {"type": "null"}]},
    "additionalProperties": lambda ref: {"type": "object", "additionalProperties": ref},
}
# For definition number N: its key, its own keywords, and a reference to it.
NAMINGS = {
    "pointer": ("dN", {}, "#/$defs/dN"),
    "escaped": ("d/~ N", {}, "#/%24defs/d~1~0%20N"),
    "anchor": ("dN", {"$anchor": "aN"}, "#aN"),
    "id": ("dN", {"$id": "urn:test:N"}, "urn:test:N"),
    "relative id": ("dN", {"$id": "N.json"}, "N.json"),
}


def chain(length, link="property", naming="pointer"):
    key, own, ref = NAMINGS[naming]

    def at(text, number):
        return text.replace("N", str(number))

    links = [*(LINKS[link]({"$ref": at(ref, n + 1)}) for n in range(length)), TEXT]
    named = {at(key, n): {k: at(v, n) for k, v in own.items()} | schema for n, schema in enumerate(links)}
    return {"$ref": at(ref, 0), "$defs": named}


def nested(depth):
    return LINKS["items"](nested(depth - 1)) if depth else TEXT


def record(count, required=False):
    names = [f"p{n}" for n in range(count)]
    return {"type": "object", "properties": dict.fromkeys(names, TEXT), "required": names * required}


def refusal(engine, **fields):
    [failure] = engine.ask("hi", **fields)
    assert failure.as_error().code == "invalid_request"
    return failure.as_error().cause


SLOW = {"allOf": [TEXT | {"pattern": f"a{n}"} for n in range(5000)]}
REFUSED = {
    **{f"chain by {link}": (chain(1000, link), "500 levels") for link in LINKS},
    **{f"chain of {naming}": (chain(1000, naming=naming), "500 levels") for naming in NAMINGS},
    "plain nesting": (nested(300), "120 levels"),
    "regex groups": (TEXT | {"pattern": "(" * 5000 + "a" + ")" * 5000}, "regex"),
    "ref cycle": (LINKS["property"]({"$ref": "#/properties/a"}), "back to itself"),
    "anyOf cycle": ({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}, "no JSON matches"),
    "optional properties": (record(10_000), "limit is 1,000"),
    "size": ({"enum": [f"value {n}" for n in range(200_000)]}, "2 MiB"),
    "constant": (LINKS["property"]({"const": "a" * 20_000}), "10,000 characters"),
    "repeats": (LINKS["property"](TEXT | {"pattern": "^(b|(a{1000}){1000})$"}), "10,000 characters"),
    "exponential": (
        {"allOf": [{"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(30)]},
        "too large",
    ),
}
UNION = {"anyOf": [{"$ref": f"#/$defs/n{n}"} for n in range(60)] + [{"type": "null"}]}
ACCEPTED = {
    "deep": chain(240),
    "nested": nested(119),
    "optional properties": record(1000),
    "required properties": record(3000, required=True),
    "enum": {"enum": [f"value {n}" for n in range(10_000)]},
    "tree": {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#"}}}},
    "mutual recursion": UNION
    | {"$defs": {f"n{n}": {"type": "object", "properties": {f"k{n}": UNION}} for n in range(60)}},
    "doubling": {
        "$ref": "#/$defs/0",
        "$defs": {f"{n}": {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": TEXT},
    },
    "huge bounds": {"type": "array", "minItems": 9, "maxItems": 2**31 - 1, "items": TEXT | {"maxLength": 10**9}},
    "uuid": TEXT | {"pattern": r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\d{0,99999}$"},
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_schema_past_a_limit_is_refused_before_any_other_event(scripted_engine, name):
    schema, words = REFUSED[name]
    assert words in refusal(scripted_engine(), schema=schema)


@pytest.mark.parametrize("name", ACCEPTED)
def test_large_and_recursive_schemas_work(scripted_engine, name):
    reply = scripted_engine().ask("hi", schema=ACCEPTED[name], max_tokens=8)
    assert reply.text and not reply.of(Failure)


def test_required_tools_have_the_same_limits(scripted_engine):
    engine = scripted_engine({"window": 65536}, window=65536)
    tools = tuple(Tool(f"t{n}", parameters=record(3)) for n in range(60))
    assert "500 levels" in refusal(engine, tools=(*tools, Tool("deep", parameters=chain(300))), tool_choice="required")
    assert not engine.ask("hi", tools=tools[:40], tool_choice="required", max_tokens=8).of(Failure)


def test_a_crash_of_the_compiler_costs_only_the_request(scripted_engine, monkeypatch):
    monkeypatch.setattr(grammar, "check_limits", lambda schema: None)
    assert "crashed" in refusal(scripted_engine(), schema=chain(10_000))


def test_a_schema_that_is_slow_to_compile_is_refused(scripted_engine, monkeypatch):
    monkeypatch.setattr(schema_trial, "MAX_CPU_SECONDS", 0.2)
    assert "more than 0.2 s" in refusal(scripted_engine(), schema=SLOW)


def test_a_slow_schema_is_compiled_once_holds_up_nobody_and_stops_when_cancelled(scripted_engine, monkeypatch):
    engine, trials, popen = scripted_engine(), [], subprocess.Popen
    monkeypatch.setattr(schema_trial, "MAX_CPU_SECONDS", 600)
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: trials.append(popen(*a, **k)) or trials[-1])
    threads = threading.active_count()
    slow = [engine.submit(chat("hi", schema=SLOW, origin="api")) for _ in range(8)]
    assert engine.ask("say:plain", origin="api").text == "plain"
    wait_for(lambda: trials)
    assert engine.ask("hi", schema={"const": 7}, origin="api").text == "7"
    assert [trial.poll() for trial in trials] == [None, 0]
    for reply in slow:
        engine.engine.inbox.put(Cancel(reply.id))
    assert engine.ask("say:after").of(Done)
    wait_for(lambda: threading.active_count() <= threads)
    assert all(trial.poll() is not None for trial in trials) and not any(slow)
