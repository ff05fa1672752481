"""Markdown as models write it: HTML and single newlines are kept. `ask` uses this too, so it imports no Textual."""

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_MAX_DEPTH = 24


class Growing(NamedTuple):
    settled: "list[Token]"  # the blocks that more text cannot change
    settled_chars: int
    rest: "list[Token]"


def parse(text: str) -> "list[Token]":
    tokens = _parser().parse(text)
    parts = [part for token in tokens for part in (token, *(token.children or ()))]
    if any(part.level > _MAX_DEPTH for part in parts):
        return _as_written(text)
    for part in parts:
        if part.type == "softbreak":
            part.type = "hardbreak"
        elif part.markup == "__":  # far more often __init__ than bold
            part.type, part.tag, part.nesting, part.content = "text", "", 0, "__"
    return tokens


def parse_growing(text: str) -> Growing:
    """`text` has Unix line ends."""
    tokens, rows = parse(text), text.split("\n")
    for index, token in reversed(list(enumerate(tokens))):
        start = token.map[0] if token.map and not token.level else 0
        # A block can still swallow the next one while that one's first lines are unfinished.
        if index and 0 < start < len(rows) - 1 and not rows[start - 1].strip():
            return Growing(tokens[:index], sum(map(len, rows[:start])) + start, tokens[index:])
    return Growing([], 0, tokens)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # not needed until there is a reply to show

    parser = MarkdownIt("js-default").disable(["reference", "entity"])
    parser.normalizeLink = parser.normalizeLinkText = str  # type: ignore[method-assign, assignment]
    return parser


def _as_written(text: str) -> "list[Token]":
    """For text that is nested deeper than anyone means it: the parser would drop it, or its reader overflow."""
    from markdown_it.token import Token

    inline = Token("inline", "", 0, children=[Token("text", "", 0, content=text)])
    return [Token("paragraph_open", "p", 1), inline, Token("paragraph_close", "p", -1)]
