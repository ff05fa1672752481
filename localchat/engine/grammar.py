"""JSON schemas and required tool calls, enforced token by token with llguidance."""

import json
from typing import Any

import llguidance
import numpy as np
from numpy.typing import NDArray

from localchat.errors import UsageError
from localchat.messages import Request, Tool
from localchat.prompt.tokenizer import Tokenizer
from localchat.prompt.tool_syntax import Syntax

# Free whitespace would let a small model emit it for ever.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "coerce_one_of": True}
_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}
_PLAIN_OBJECT = {"type", "properties", "required", "title", "description", "default", "$schema", "$defs", "definitions"}


class Grammar:
    """One reply's place in its grammar."""

    def __init__(self, matcher: llguidance.LLMatcher, vocab_size: int) -> None:
        self._matcher, self._vocab_size = matcher, vocab_size

    def allowed(self) -> NDArray[np.bool_]:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        if self._matcher.is_error():
            raise _refusal(self._matcher.get_error())
        return np.unpackbits(bits, count=self._vocab_size, bitorder="little").view(np.bool_)

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)


class Grammars:
    """Compiles grammars for one model. Indexing the vocabulary takes up to a second, so it is done once."""

    def __init__(self, tokenizer: Tokenizer, vocab_size: int) -> None:
        self._tokenizer, self._vocab_size = tokenizer, vocab_size
        wrapper = llguidance.TokenizerWrapper(_Vocabulary(tokenizer, vocab_size))
        self._index = llguidance.LLTokenizer(wrapper, eos_token=sorted(tokenizer.end_tokens))

    def compile(self, request: Request, syntax: Syntax | None) -> Grammar:
        rules = []
        choices = ["answer"] if request.tool_choice != "required" else []
        if choices:
            rules.append(f"answer: {_json_rule(request.schema or {'type': 'object'})}")
        if syntax:
            tools = [tool for tool in request.tools if request.tool_name in (None, tool.name)]
            several = request.parallel_tool_calls and syntax.parallel and not request.tool_name
            choices.append('call ("\\n"? call)*' if several else "call")
            rules.append(f"call: {' | '.join(f'call{number}' for number in range(len(tools)))}")
            rules += (rule for number, tool in enumerate(tools) for rule in self._call_rules(number, tool, syntax))
        lark = "\n".join([f"start: {' | '.join(choices)}", *rules])
        matcher = llguidance.LLMatcher(self._index, llguidance.LLMatcher.grammar_from_lark(lark), log_level=0)
        if matcher.is_error():
            raise _refusal(matcher.get_error())
        return Grammar(matcher, self._vocab_size)

    def _call_rules(self, number: int, tool: Tool, syntax: Syntax) -> list[str]:
        before = self._literal(syntax.before_arguments.replace("NAME", tool.name))
        takes_none = (
            not any(map(tool.parameters.get, ("properties", "required"))) and tool.parameters.keys() <= _PLAIN_OBJECT
        )
        schema = _NO_ARGUMENTS if takes_none else tool.parameters | {"type": "object"}
        return [
            f"call{number}: {before} arguments{number} {self._literal(syntax.after_arguments)}",
            f"arguments{number}: {_json_rule(schema)}",
        ]

    def _literal(self, text: str) -> str:
        parts = self._tokenizer.split_controls(text)
        return " ".join(f"<[{part}]>" if isinstance(part, int) else json.dumps(part) for part in parts)


class _Vocabulary:
    """A tokenizer in the shape that llguidance reads."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self._tokenizer = tokenizer
        self.tokens = [tokenizer.piece(token) for token in range(size)]
        self.special_token_ids = sorted(tokenizer.control_ids | tokenizer.end_tokens)
        self.eos_token_id = min(tokenizer.end_tokens)

    def __call__(self, text: bytes) -> list[int]:
        return self._tokenizer.encode_text(text.decode(errors="replace"))


def _json_rule(schema: dict[str, Any]) -> str:
    closed = schema if '"allOf"' in json.dumps(schema) else _closed(schema)  # there, each part names only some keys
    return f"%json {json.dumps(closed | {'x-guidance': _LAYOUT})}"


def _closed(schema: Any) -> Any:
    """Where an object lists its keys and is silent on others, allow no others: small models invent them for ever."""
    if isinstance(schema, list):
        return [_closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    closed, named, required = dict(schema), schema.get("properties"), schema.get("required", [])
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            closed[key] = {name: _closed(item) for name, item in value.items()}
        elif key in ("items", "prefixItems") or (key in ("anyOf", "oneOf") and named is None):
            closed[key] = _closed(value)
    plain = isinstance(named, dict) and named and isinstance(required, list) and schema.keys() <= _PLAIN_OBJECT
    if plain and all(str(key) in schema["properties"] for key in required):
        closed["additionalProperties"] = False
    return closed


def _refusal(error: str) -> UsageError:
    reason = error.strip().partition("\n")[0].rpartition("failed to compile JSON schema: ")[2][:300]
    return UsageError(f"The JSON schema cannot be enforced: {reason}.", "Simplify that part of it.")
