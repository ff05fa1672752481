"""A call's arguments as markup, in which every value is plain text."""

import re
from typing import Any, NamedTuple

from localchat.prompt.literals import expect, whole_literal
from localchat.prompt.markers import NAME, pattern

_CDATA = r"\s*<!\[CDATA\[(?P<cdata>.*?)\]\]>\s*|(?!\s*<!\[CDATA\[)"
_ENUM_TYPES: dict[str, type] = {"string": str, "null": type(None)}


class Pairs(NamedTuple):
    """The comments show the parts of `<param name="city" string="true">Oslo</param>`."""

    before_key: str  # <param name="
    before_value: str  # " string="0">, as a number in a marker stands for any word
    before_string: str  # " string="true">. Empty where the markup does not say that a value is a string
    after_value: str  # </param>. If NAME is in it, that is the key, and lists and objects are nested markup
    separator: str  # between two pairs
    cdata: bool  # a value may be wrapped in <![CDATA[ ]]>

    def read(self, text: str, at: int, schema: Any, closer: str) -> tuple[list[tuple[str, Any]], int]:
        """The keys and values from `at` to the pattern `closer`, and where they end. Raises ValueError."""
        pairs: list[tuple[str, Any]] = []
        start = rf"\s*+(?:{pattern(self.separator)})?\s*+{pattern(self.before_key)}"
        before = _padding(self.before_value[len(self.before_value.rstrip()) :])
        after = _padding(self.after_value.removesuffix(self.after_value.lstrip()))
        while not re.compile(rf"\s*{closer}").match(text, at):
            head = expect(rf"{start}\s*+([^\n<>]{{1,256}}?)\s*+({pattern(self.before_value)}){before}", text, at)
            key, at = head[1], head.end()
            inner, end = _schema_of(schema, key), pattern(self.after_value).replace(pattern(NAME), re.escape(key))
            if NAME in self.after_value and re.compile(rf"(?!\s*{end}){start}").match(text, at):
                nested, at = self.read(text, at, inner, end)
                is_list = takes(inner, "array") or {name for name, _ in nested} == {"item"}
                pairs.append((key, [value for _, value in nested] if is_list else dict(nested)))
                at = expect(rf"\s*{end}", text, at).end()
                continue
            # A value may hold its own end tag, so it ends only where a pair or the closer follows.
            body = rf"(?s)(?:{_CDATA * self.cdata}(?P<plain>.*?)){after}{end}(?={start}|\s*{closer})"
            match = expect(body, text, at)
            value, at = match[match.lastgroup or 0], match.end()
            is_string = self.before_string and re.fullmatch(pattern(self.before_string), head[2])
            pairs.append((key, value if is_string else _typed(value, inner)))
        return pairs, at


def _padding(whitespace: str) -> str:
    """A value keeps all of its whitespace but what the template itself puts around it."""
    return f"(?:{re.escape(whitespace)})?"


def _schema_of(schema: Any, key: str) -> Any:
    if not isinstance(schema, dict):
        return None
    properties = schema.get("properties")
    return properties.get(key) if isinstance(properties, dict) else schema.get("items")


def _typed(text: str, schema: Any) -> Any:
    """In markup everything is text: the tool's schema says what stays so."""
    if takes(schema, "string") and not (text in ("null", "None") and takes(schema, "null")):
        return text
    try:
        return whole_literal(text or ("[]" if takes(schema, "array") else "{}" * takes(schema, "object")))
    except ValueError:
        return text


def takes(schema: Any, kind: str) -> bool:
    if not isinstance(schema, dict):
        return False
    if "type" not in schema and isinstance(values := schema.get("enum"), list):
        return any(isinstance(value, _ENUM_TYPES.get(kind, ())) for value in values)
    choices = schema.get("anyOf") or schema.get("oneOf")
    return kind in str(schema.get("type")) or (isinstance(choices, list) and any(takes(c, kind) for c in choices))
