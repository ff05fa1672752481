"""As much of each schema as llguidance can enforce. For schemas from others, whom a refusal would never reach."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any

from localchat.engine.lark import json_rule
from localchat.engine.schema_limits import Schema, check_limits
from localchat.engine.schema_trial import which_compile
from localchat.errors import UsageError

_PATTERNS = {"pattern", "patternProperties", "format"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_SIZES = {f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties")}
_BY_NAME = ("properties", "$defs", "definitions")  # their keys are names, not keywords
_DATA = ("const", "enum", "default")
# `lenient` skips the keywords that llguidance lacks, such as uniqueItems and not. The separators are patterns.
_OPTIONS = {
    "lenient": True,
    "item_separator": ", ?",
    "key_separator": ": ?",
    "json_allow_general_unicode_escapes": True,
}
_ANY_VALUE, ANY_OBJECT = json_rule({}, **_OPTIONS), json_rule({"type": "object"}, **_OPTIONS)


def enforceable_rules(schemas: Sequence[Schema], cancelled: threading.Event) -> list[str]:
    """A rule for each schema. One that fails loses its patterns, then its bounds, then all but its type."""
    rules = [_ANY_VALUE] * len(schemas)
    unsettled = dict(enumerate(map(_candidates, schemas)))
    while trying := {index: rule for index, rest in unsettled.items() if (rule := next(rest, None))}:
        distinct = list(dict.fromkeys(trying.values()))
        passed = dict(zip(distinct, which_compile([f"start: {rule}" for rule in distinct], cancelled), strict=True))
        for index, rule in trying.items():
            if passed[rule]:
                rules[index] = rule
                del unsettled[index]
    return rules


def _candidates(schema: Schema) -> Iterator[str]:
    """The strictest first."""
    last = None
    for form in _forms(schema):
        try:
            check_limits(form)
        except UsageError:
            continue
        if form != last:
            yield json_rule(last := form, **_OPTIONS)


def _forms(schema: Schema) -> Iterator[Schema]:
    yield schema
    yield _without(schema, _PATTERNS)
    yield _without(schema, _PATTERNS | _BOUNDS | _SIZES)
    yield {key: value for key, value in schema.items() if key == "type"}


def _without(schema: Any, keywords: set[str]) -> Any:
    if isinstance(schema, list):
        return [_without(item, keywords) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if key not in keywords}
    if "patternProperties" in schema:
        kept["additionalProperties"] = True  # or the keys that the patterns allowed would be refused
    for key, value in kept.items():
        if key in _BY_NAME and isinstance(value, dict):
            kept[key] = {name: _without(item, keywords) for name, item in value.items()}
        elif key not in _DATA:
            kept[key] = _without(value, keywords)
    return kept
