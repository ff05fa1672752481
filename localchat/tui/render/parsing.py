"""Markdown as models write it: HTML and single newlines are kept. `ask` uses this too, so it imports no Textual.

What no writer means as Markdown, and would be slow to lay out or would lose its text, is shown as written.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.token import Token

_MAX_DEPTH = 24  # of quotes, lists and emphasis
_MAX_NESTED_ROWS = 16_000  # a block's rows times its depth, as each level handles each row again
_MAX_BRACKET_DEPTH = 6  # the parser searches this deep for the end of a link, from every `[`
_MAX_MARKER_CHARS = 200  # of a rule, or of a fence with its label
_MAX_MISSING_CELLS = 8  # a row, on average: the parser fills each one in
# Some lexers take quadratic time or worse over a long line, over blank space, or over words with no punctuation.
_LONGEST_HIGHLIGHTED = ((re.compile(r".+"), 2000), (re.compile(r"\s+"), 100), (re.compile(r"[\w\s]+"), 1000))


def parse(text: str, indented_code: bool = True) -> "list[Token]":
    tokens, rows = parse_blocks(text, indented_code), text.split("\n")
    starts = [at for at, token in enumerate(tokens) if token.map and not token.level]
    parsed: list[Token] = []
    for start, end in pairwise([*starts, len(tokens)]):
        block = tokens[start:end]
        source = rows[slice(*block[0].map or (0, 0))]
        depth, marker = max(token.level for token in block), max(len(token.markup + token.info) for token in block)
        if depth > _MAX_DEPTH or depth * len(source) > _MAX_NESTED_ROWS or marker > _MAX_MARKER_CHARS:
            parsed += as_written("\n".join(source), block[0].map)
            continue
        for token in block:
            if token.type == "inline":
                token.children = _parse_inline(token.content)
        parsed += block
    return parsed


def parse_blocks(text: str, indented_code: bool = True) -> "list[Token]":
    """Leaves the text inside each block unparsed."""
    return _block_parser(indented_code).parse(text)


def as_written(text: str, rows: list[int] | None = None) -> "list[Token]":
    from markdown_it.token import Token

    inline = Token("inline", "", 0, level=1, children=[Token("text", "", 0, content=text)])
    return [Token("paragraph_open", "p", 1, map=rows), inline, Token("paragraph_close", "p", -1)]


def quick_to_highlight(code: str) -> bool:
    return all(max(map(len, runs.findall(code)), default=0) <= longest for runs, longest in _LONGEST_HIGHLIGHTED)


def _parse_inline(text: str) -> "list[Token]":
    tokens = _inline_parser().parseInline(text)[0].children or []
    for token in _walk(tokens):
        if token.level > _MAX_DEPTH:
            return as_written(text)[1].children or []
        if token.type == "softbreak":
            token.type = "hardbreak"
        elif token.markup == "__":  # far more often __init__ than bold
            token.type, token.tag, token.nesting, token.content = "text", "", 0, "__"
    return tokens


def _walk(tokens: "list[Token]") -> "Iterator[Token]":
    for token in tokens:
        yield token
        if token.children:
            yield from _walk(token.children)


@cache
def _block_parser(indented_code: bool) -> "MarkdownIt":
    from markdown_it import MarkdownIt  # not needed until there is a reply to show

    parser = MarkdownIt("js-default", {"maxNesting": _MAX_DEPTH + 4}).disable("reference")
    parser.core.ruler.enableOnly(["normalize", "block"])
    parser.block.ruler.at("table", _table, {"alt": ["paragraph"]})
    return parser if indented_code else parser.disable("code")


@cache
def _inline_parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("js-default", {"maxNesting": _MAX_BRACKET_DEPTH}).disable("entity")
    parser.normalizeLink = parser.normalizeLinkText = str  # type: ignore[method-assign, assignment]
    return parser


def _table(state: "StateBlock", start: int, end: int, silent: bool) -> bool:
    """The stock rule, except for a wide header over many rows that have few of its cells."""
    from markdown_it.rules_block import table

    if not table(state, start, end, True):
        return False
    stop = next((row for row in range(start + 2, end) if state.isEmpty(row)), end)
    bars = [state.src.count("|", state.bMarks[row], state.eMarks[row]) for row in range(start + 1, stop)]
    missing = bars[0] * len(bars) - sum(bars)
    return missing <= _MAX_MISSING_CELLS * len(bars) and table(state, start, end, silent)
