"""How a model writes tool calls, and how to read them. `call_probe.py` derives this from its template."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from localchat.messages import Tool
from localchat.prompt.literals import END, expect, read_literal, skip_space, whole_literal
from localchat.prompt.markers import NAME, TAG, pattern, starts_of
from localchat.prompt.pairs import Pairs

Call = tuple[str, dict[str, Any]]  # a name and its arguments
# Mistral's template writes f[CALL_ID]001[ARGS], and a model may leave the id out.
_CALL_ID = re.compile(rf"\A(?:{TAG.pattern})\d+(?={TAG.pattern})")


@dataclass(frozen=True)
class CallSyntax:
    """Calls are written `opener head ARGUMENTS foot closer`, with `separator` for each later opener, and then `end`.

    The comments show the parts of `<calls>[{"name": "f", "args": {}}, {"name": "g", "args": {}}]</calls>`.
    A grammar may enforce JSON arguments in any syntax, so that the schema holds. So every syntax reads those too.
    """

    opener: str  # <calls>[
    head: str  # {"name": "NAME", "args":
    foot: str = ""  # }
    closer: str = ""  # here none; </tool_call> where each call has its own tags
    separator: str | None = None  # the comma. None where a reply has only one call
    end: str = ""  # ]</calls>
    opener_after_thought: str = ""  # all from the reasoning's closer to `head`
    other_openers: tuple[str, ...] = ()  # such as after text
    keys: tuple[str, str] | None = None  # ("name", "args"). None unless the whole call is a JSON object
    after_name: str = ""  # without `keys`: what leads to the arguments, as in f[ARGS]{}
    pairs: Pairs | None = None  # without these, the arguments are one literal
    quote: str = ""  # the template's own, around strings
    brackets: str = "{}"  # around the arguments, where they are one literal: () for f(a=1)

    @property
    def openers(self) -> list[str]:
        return [self.opener, self.opener_after_thought or self.opener, *self.other_openers]

    def triggers(self, openers: Iterable[str]) -> list[str]:
        """What shows that a call has begun. An opener with no tag could be ordinary text, so it takes more."""
        starts = [self.head.partition(":")[0]] if self.keys else [NAME + self.after_name + bracket for bracket in "{("]
        return [opener + start for opener in openers for start in ([""] if self._is_tagged(opener) else starts)]

    def body(self, text: str, tools: Sequence[Tool]) -> str | None:
        """What follows the opener in a text that starts with a trigger. None while it may yet be an answer."""
        body = text[self._opener_end(text) :]
        if self._is_tagged(self.opener):
            return body
        before, _, after = self.head.partition(NAME)
        names = "|".join(re.escape(tool.name) for tool in tools)
        name_end = re.escape(after[0]) if self.keys else r"[^\w.:/-]"
        return body if re.match(rf"{pattern(before)}(?:{names}){name_end}", body) else None

    def read(self, text: str, tools: Sequence[Tool], final: bool) -> tuple[list[Call], int]:
        """The calls from an opener to its closer, and where that ends. Raises ValueError unless they are complete."""
        text += END * final
        at = self._opener_end(text)
        # A model may end its reply without all of the closer.
        closers = [pattern(self.closer), *(rf"{pattern(start)}\s*{END}" for start in starts_of(self.closer))]
        closers += [re.escape(tag) for tag in TAG.findall(self.closer)[-1:] if tag.startswith("</")]  # or only its end
        closer = f"(?:{'|'.join(closers)})"
        if self.keys or text.startswith(("{", "["), at):
            value, at = read_literal(text, at, self.quote)
            calls = [self._from_object(entry) for entry in (value if isinstance(value, list) and value else [value])]
        else:
            call, at = self._read_named(text, at, tools, closer)
            calls = [call]
        if not self._is_tagged(self.opener) and not {name for name, _ in calls} <= {tool.name for tool in tools}:
            raise ValueError("only the name tells such a call from an answer")
        return calls, expect(rf"\s*(?:{closer}|{END})", text, at).end()

    def _opener_end(self, text: str) -> int:
        openers = sorted([*self.openers, self.separator or ""], key=len, reverse=True)
        return expect(rf"(?:{'|'.join(map(pattern, openers))})\s*", text, 0).end()

    def _is_tagged(self, opener: str) -> bool:
        return bool("<" in opener or TAG.search(opener) or (not self.keys and TAG.search(self.after_name)))

    def _from_object(self, entry: Any) -> Call:
        name_key, arguments_key = self.keys or ("name", "arguments")
        if not isinstance(entry, dict):
            raise ValueError("not a call")
        if name_key == NAME and len(entry) == 1:
            ((name, arguments),) = entry.items()
        else:
            name = entry.get(name_key, entry.get("name"))
            arguments = next((entry[key] for key in (arguments_key, "arguments", "parameters") if key in entry), None)
        if not isinstance(name, str):
            raise ValueError("no name")
        return name, _object(arguments or {})

    def _read_named(self, text: str, at: int, tools: Sequence[Tool], closer: str) -> tuple[Call, int]:
        offered = (rf"{re.escape(tool.name)}(?![\w.:/-])" for tool in tools if text.startswith(tool.name, at))
        names = "|".join([*sorted(offered, key=len, reverse=True), r"[\w.:/-]+"])
        forms = (self.after_name, _CALL_ID.sub("", self.after_name))
        named = expect(rf"({names})\s*+(?:{'|'.join(map(pattern, forms))})", text, at)
        name, at = named[1], named.end()
        if self.pairs and not text.startswith("{", skip_space(text, at)):
            schema = next((tool.parameters for tool in tools if tool.name == name), None)
            pairs, at = self.pairs.read(text, at, schema, closer)
            return (name, dict(pairs)), at
        arguments, at = read_literal(text, at, self.quote)
        return (name, _object(arguments)), at


def _object(value: Any) -> dict[str, Any]:
    value = whole_literal(value) if isinstance(value, str) else value
    if not isinstance(value, dict):
        raise ValueError("not an object")
    return value


# What a model is taught when its template has no syntax that can be read.
GENERIC = CallSyntax(
    opener="<tool_call>\n",
    head=f'{{"name": "{NAME}", "arguments": ',
    foot="}",
    closer="\n</tool_call>",
    separator="\n<tool_call>\n",
    opener_after_thought="\n\n<tool_call>\n",
    keys=("name", "arguments"),
)
