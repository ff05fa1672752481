"""Values as models write them: `{"a": true}`, `{'a': True}`, `(a=True)` or `{a:<|"|>text<|"|>}`."""

import json
import re
from contextlib import suppress
from typing import Any

END = "\0"  # put after a text to which nothing will be added

_JSON = json.JSONDecoder(strict=False)
_SPACE = re.compile(r"\s*")
_SCALAR = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|[Tt]rue|[Ff]alse|null|None")
_KEYWORDS = re.compile(r"\(\s*(?:[\w.-]+\s*=|\))")
_BARE_KEY = re.compile(r"""[^\s:=,{}()\[\]"'][^\n:=,{}]*?(?=\s*[:=])""")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[bfnrt\\/'\"])")
_LETTERS = dict(zip("bfnrt", "\b\f\n\r\t", strict=True))
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
# Some templates do not escape the quotes in a string, so one ends only where something that can follow it does.
_AFTER_VALUE = rf"\s*[,:)\]}}{END}]"
_AFTER_ARGUMENT = rf"\s*,\s*[\w.-]+\s*=|[\s,]*\)\s*(?:[\]<`{END}]|,\s*[\w.-]+\()"


def read_literal(text: str, at: int, quote: str = "") -> tuple[Any, int]:
    """The value at `at`, and where it ends. `quote` stands on both sides of a string in which nothing is escaped."""
    try:
        return _value(text, at, quote, _AFTER_VALUE)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def whole_literal(text: str) -> Any:
    value, end = read_literal(text + END, 0)
    if text[end:].strip():
        raise ValueError("more than a value")
    return value


def skip_space(text: str, at: int) -> int:
    return expect(_SPACE, text, at).end()


def expect(pattern: str | re.Pattern[str], text: str, at: int) -> re.Match[str]:
    if match := re.compile(pattern).match(text, at):
        return match
    raise ValueError("not what the syntax has here")


def _value(text: str, at: int, quote: str, follower: str) -> tuple[Any, int]:
    at = skip_space(text, at)
    char = text[at : at + 1]
    if quote and text.startswith(quote, at):
        end = text.index(quote, at + len(quote))
        return text[at + len(quote) : end], end + len(quote)
    if char in ("'", '"'):
        string = expect(rf"(?s){char}((?:[^\\{char}]++|\\.|{char})*?){char}(?={follower})", text, at)
        return _unescape(string[1]), string.end()
    if char in _CLOSERS:
        with suppress(ValueError):
            return _JSON.raw_decode(text, at)
        return _container(text, at, quote)
    scalar = expect(_SCALAR, text, at)
    return json.loads(scalar[0].lower().replace("none", "null")), scalar.end()


def _container(text: str, at: int, quote: str) -> tuple[Any, int]:
    closer, keywords = _CLOSERS[text[at]], _KEYWORDS.match(text, at)
    keyed = keywords or closer == "}"
    keys, values = [], []
    at = skip_space(text, at + 1)
    while not text.startswith(closer, at):
        if keyed:
            bare = None if quote and text.startswith(quote, at) else _BARE_KEY.match(text, at)
            key, at = (bare[0], bare.end()) if bare else _value(text, at, quote, _AFTER_VALUE)
            keys.append(str(key))
            at = expect(r"\s*[:=]", text, at).end()
        value, at = _value(text, at, quote, _AFTER_ARGUMENT if keywords else _AFTER_VALUE)
        values.append(value)
        at = expect(rf"\s*(?:,\s*|(?=\{closer}))", text, at).end()
    return dict(zip(keys, values, strict=True)) if keyed else values, at + 1


def _unescape(text: str) -> str:
    plain = _ESCAPE.sub(lambda m: chr(int(m[1][1:], 16)) if m[1][1:] else _LETTERS.get(m[1], m[1]), text)
    return plain.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins the halves of a pair
