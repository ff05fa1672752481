"""The grammar of one call to one tool, from after its opener to its closer.

It leaves a good call as the model would write it. So the arguments are in the model's own notation, and may come in
any order: with a fixed one, a model that has passed an optional argument could not come back to it.
"""

import json
import re
from typing import NamedTuple

from localchat.engine.lark import arguments_schema, literal
from localchat.engine.schema_limits import Schema
from localchat.messages import Tool
from localchat.prompt.markers import NAME
from localchat.prompt.pairs import Pairs, takes
from localchat.prompt.tokenizer import Tokenizer
from localchat.prompt.tool_syntax import CallSyntax

_MAX_IN_ANY_ORDER = 64  # a rule's parameter has a bit for each argument
_NOT_ONLY_A_LIST = {"allOf", "anyOf", "oneOf", "$ref", "patternProperties"}
# Free whitespace would let a small model emit it for ever.
_TERMINALS = ["SPACE: /[ \\t\\n]{1,16}/", "WORD: /[A-Za-z0-9]{1,16}/", "TEXT: /(?s:.*)/"]


class Arguments(NamedTuple):
    """A tool's schema, taken apart."""

    names: list[str] | None  # the required ones first. None if the schema must stay whole, as one JSON object
    required: int
    schemas: list[Schema]  # for each name, or the whole

    @classmethod
    def of(cls, tool: Tool) -> "Arguments":
        schema = arguments_schema(tool)
        named, required = schema.get("properties", {}), schema.get("required", [])
        is_list = not schema.keys() & _NOT_ONLY_A_LIST and schema.get("additionalProperties", False) is False
        if not (is_list and isinstance(named, dict) and isinstance(required, list)):
            return cls(None, 0, [schema])
        if len(named) > _MAX_IN_ANY_ORDER or not all(str(name) in named for name in required):
            return cls(None, 0, [schema])
        names = sorted(named, key=lambda name: name not in required)
        return cls(names, sum(name in required for name in names), [_standalone(named[name], schema) for name in names])


def _standalone(part: object, root: Schema) -> Schema:
    """A part of a schema, with the root that any `$ref` in it points into."""
    if not isinstance(part, dict):
        return {}
    if '"$ref": "#' not in json.dumps(part):
        return part
    text = json.dumps(part | {"$defs": {"root": root}})
    return dict(json.loads(text.replace('"$ref": "#', '"$ref": "#/$defs/root')))


def _loose_value(number: int, schema: Schema) -> str:
    """Outside JSON, templates write Python's booleans."""
    return f'SPACE? (value{number} | "True" | "False")' if takes(schema, "boolean") else f"SPACE? value{number}"


class CallGrammar:
    def __init__(self, syntax: CallSyntax, tokenizer: Tokenizer) -> None:
        self._syntax, self._tokenizer = syntax, tokenizer

    def lark(self, name: str, arguments: Arguments, values: list[str]) -> str:
        """`values` has a JSON rule for each of the arguments' schemas."""
        syntax = self._syntax
        rules = [f"value{number}: {rule}" for number, rule in enumerate(values)]
        if arguments.names is None:
            body = "SPACE? value0"
        else:
            opening, closing = ("", "") if syntax.pairs else tuple(syntax.brackets)
            body = f"{self._spaced(opening)} first {self._spaced(closing)}"
            rules += self._in_any_order(len(arguments.names), arguments.required)
            for number, key in enumerate(arguments.names):
                rules += self._argument(number, key, arguments.schemas[number])
        parts = re.split(r"([{:,])", syntax.head) if syntax.keys else [syntax.head]
        head = " ".join(self._marker(part, name) for part in parts)
        end = f"{self._marker(syntax.foot, name)} {self._marker(syntax.closer, name)}"
        # The token that ends the call may hold the start of whatever follows.
        return "\n".join([f"start: {head} {body} {end} TEXT", *rules, *_TERMINALS])

    def _in_any_order(self, count: int, required: int) -> list[str]:
        """The parameter of `rest` has a bit set for each argument that has been written."""
        if not count:
            return ['first: ""']
        separator = self._spaced(self._syntax.pairs.separator if self._syntax.pairs else ",")
        first = [f"argument{n} rest::{1 << n:#x}" for n in range(count)] + ['""'] * (not required)
        rest = [f"{separator} argument{n} rest::set_bit({n}) %if bit_clear({n})" for n in range(count)]
        rest.append(f'"" %if is_ones([0:{required}])' if required else '""')
        return [f"first: {' | '.join(first)}", f"rest::_: {' | '.join(rest)}"]

    def _argument(self, number: int, key: str, schema: Schema) -> list[str]:
        syntax = self._syntax
        if syntax.pairs:
            return self._pair(number, key, schema, syntax.pairs)
        if syntax.brackets == "()":
            return [f"argument{number}: {self._spaced(key + '=')} {_loose_value(number, schema)}"]
        if not syntax.quote:
            return [f"argument{number}: {self._spaced(json.dumps(key, ensure_ascii=False), ':')} SPACE? value{number}"]
        start = f"argument{number}: {self._spaced(key + ':')} SPACE?"
        if not takes(schema, "string"):
            return [f"{start} value{number}"]
        text = self._text(number, schema, "", syntax.quote)
        return [f"{start} (value{number} | {literal(syntax.quote, self._tokenizer)} text{number})", text]

    def _pair(self, number: int, key: str, schema: Schema, pairs: Pairs) -> list[str]:
        is_text = takes(schema, "string") or not schema.keys() & {"type", "enum", "const", "anyOf", "oneOf", "$ref"}
        before = (is_text and pairs.before_string) or pairs.before_value
        start = f"argument{number}: {self._marker(pairs.before_key + NAME + before, key)}"
        after = pairs.after_value.replace(NAME, key)
        if not is_text:
            return [f"{start} {_loose_value(number, schema)} {self._spaced(after)}"]
        return [f"{start} text{number}", self._text(number, schema, before[len(before.rstrip()) :], after)]

    def _text(self, number: int, schema: Schema, padding: str, end: str) -> str:
        """The rule for a string that has no escapes, and for what ends it."""
        choices = [schema["const"]] if "const" in schema else schema.get("enum")
        if isinstance(choices, list) and choices:
            texts = (choice if isinstance(choice, str) else json.dumps(choice) for choice in choices)
            return f"text{number}: {' | '.join(literal(padding + text + end, self._tokenizer) for text in texts)}"
        first, *rest = self._tokenizer.split_controls(end.strip()) or [end]
        if isinstance(first, int):  # which no TEXT holds
            return f"text{number}: TEXT {literal(end.strip(), self._tokenizer)}"
        others = literal(end.strip().removeprefix(first), self._tokenizer) if rest else ""
        return f"text{number}: until{number} {others}\nuntil{number}[lazy]: TEXT {json.dumps(first)}"

    def _marker(self, marker: str, name: str) -> str:
        """A number in it stands for any id or word, as it does to the parser."""
        first, *rest = (part.replace(NAME, name) for part in re.split(r"\b\d+\b", marker.strip()))
        words = " WORD ".join(literal(part, self._tokenizer) for part in (first, *rest))
        return words and f"SPACE? {words}"

    def _spaced(self, *texts: str) -> str:
        """Models are loose about the whitespace between these."""
        return " ".join(f"SPACE? {literal(text.strip(), self._tokenizer)}" for text in texts if text.strip())
