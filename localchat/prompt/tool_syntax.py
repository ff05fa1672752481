"""The ways in which models write tool calls, and how to read each."""

import ast
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from localchat.messages import Tool

Call = tuple[str, dict[str, Any]]  # a name and its arguments

_CALL_END_CHARS = 60  # after its last argument, in any syntax
_GLM_PARAMETER = re.compile(r"<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.DOTALL)
_QWEN_PARAMETER = re.compile(r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_MINICPM_PARAMETER = re.compile(r'<param name="([^"]+)">(<!\[CDATA\[.*?\]\]>|.*?)</param>', re.DOTALL)
_GEMMA_PART = re.compile(r'<\|"\|>(.*?)<\|"\|>|("(?:[^"\\]|\\.)*")|(?<=[{,])\s*([^\s{}\[\],:"<]+)(?=:)', re.DOTALL)


class Syntax(NamedTuple):
    opener: str
    closer: str  # empty where a call runs to the next opener or the reply's end
    read: Callable[[str, Sequence[Tool]], list[Call]]  # of what stands between the two; raises ValueError
    # A call that a grammar enforces has JSON arguments in every syntax, so that the schema holds. NAME is the tool.
    before_arguments: str
    after_arguments: str
    parallel: bool = True


def syntax_of(rendered: str, call: Call) -> Syntax | None:
    """The syntax that reads `call` back from a prompt which holds it, if any does."""
    name, arguments = call
    at = rendered.find(next(iter(arguments.values())))
    for syntax in (GEMMA, MINICPM, MISTRAL if "[ARGS]" in rendered else MISTRAL_LIST, TAGGED, BARE):
        before, found, _ = rendered[: max(at, 0)].rpartition(syntax.opener)
        # Other templates hold such JSON too, inside tags that we do not know. Only Llama's opens the turn with it.
        if not found or (syntax is BARE and not before.rstrip().endswith("<|end_header_id|>")):
            continue
        for end in range(at, at + _CALL_END_CHARS):
            with suppress(ValueError):
                if syntax.read(rendered[len(before + found) : end], [Tool(name)]) == [call]:
                    return syntax
    return None


def _read_json(body: str, _tools: Sequence[Tool]) -> list[Call]:
    value = _loose_value(body)
    calls = []
    for entry in value if isinstance(value, list) and value else [value]:
        if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
            raise ValueError("not a call")
        calls.append((entry["name"], _object(entry.get("arguments", entry.get("parameters")) or {})))
    return calls


def _read_tagged(body: str, tools: Sequence[Tool]) -> list[Call]:
    if function := re.match(r"\s*<function=([^>]+)>", body):
        return [(function[1], _typed(function[1], _QWEN_PARAMETER.findall(body), tools))]
    if named := re.match(r"\s*([\w.:/-]+)\s*(?:<arg_key>|$)", body):
        return [(named[1], _typed(named[1], _GLM_PARAMETER.findall(body), tools))]
    return _read_json(body, tools)


def _read_minicpm(body: str, tools: Sequence[Tool]) -> list[Call]:
    name, found, rest = body.partition('">')
    if not found:
        raise ValueError("no name")
    if rest.lstrip().startswith("{"):
        return [(name, _object(rest))]
    pairs = [
        (key, re.sub(r"(?s)^<!\[CDATA\[(.*)\]\]>$", r"\1", text)) for key, text in _MINICPM_PARAMETER.findall(rest)
    ]
    return [(name, _typed(name, pairs, tools))]


def _read_gemma(body: str, _tools: Sequence[Tool]) -> list[Call]:
    name, brace, rest = body.strip().removeprefix("call:").partition("{")
    as_json = _GEMMA_PART.sub(lambda part: part[2] or json.dumps(part[3] or part[1]), brace + rest)
    return [(name, _object(as_json))]


def _read_mistral(body: str, tools: Sequence[Tool]) -> list[Call]:
    if named := re.fullmatch(r"\s*([\w.:/-]+)(?:\[CALL_ID\]\w*)?\[ARGS\](.*)", body, re.DOTALL):
        return [(named[1], _object(named[2]))]
    return _read_json(body, tools)


def _read_bare(body: str, tools: Sequence[Tool]) -> list[Call]:
    """With no tag around it, only the name tells a call from an answer in JSON."""
    calls = _read_json(BARE.opener + body, tools)
    if not {name for name, _ in calls} <= {tool.name for tool in tools}:
        raise ValueError("not a tool")
    return calls


def _typed(name: str, pairs: list[tuple[str, str]], tools: Sequence[Tool]) -> dict[str, Any]:
    """In XML everything is text: the tool's schema says what stays so."""
    properties = next((tool.parameters.get("properties") for tool in tools if tool.name == name), None)
    arguments: dict[str, Any] = {}
    for key, text in pairs:
        schema = properties.get(key) if isinstance(properties, dict) else None
        try:
            arguments[key] = text if _takes_text(schema) else _loose_value(text)
        except ValueError:
            arguments[key] = text
    return arguments


def _takes_text(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    choices = schema.get("anyOf")
    return "string" in str(schema.get("type")) or (isinstance(choices, list) and any(map(_takes_text, choices)))


def _object(value: Any) -> dict[str, Any]:
    value = _loose_value(value) if isinstance(value, str) else value
    if not isinstance(value, dict):
        raise ValueError("not an object")
    return value


def _loose_value(text: str) -> Any:
    """JSON, or the Python literal that some templates show the model in its place."""
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        try:
            return json.loads(json.dumps(ast.literal_eval(text.strip())))
        except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
            raise ValueError("neither JSON nor Python") from error


TAGGED = Syntax(
    "<tool_call>", "</tool_call>", _read_tagged, '<tool_call>\n{"name": "NAME", "arguments": ', "}\n</tool_call>"
)
MINICPM = Syntax('<function name="', "</function>", _read_minicpm, '<function name="NAME">', "</function>")
GEMMA = Syntax("<|tool_call>", "<tool_call|>", _read_gemma, "<|tool_call>call:NAME", "<tool_call|>")
MISTRAL = Syntax("[TOOL_CALLS]", "", _read_mistral, "[TOOL_CALLS]NAME[ARGS]", "")
MISTRAL_LIST = Syntax("[TOOL_CALLS]", "", _read_mistral, '[TOOL_CALLS][{"name": "NAME", "arguments": ', "}]", False)
BARE = Syntax('{"name"', "", _read_bare, '{"name": "NAME", "parameters": ', "}", False)
