"""Markdown as models write it: HTML and single newlines are kept. `ask` uses this too, so it imports no Textual.

What no writer means as Markdown, and would be slow to lay out or would lose its text, is shown as written.
"""

import re
from itertools import pairwise
from typing import TYPE_CHECKING

from localchat.tui.render.blocks import MAX_DEPTH, block_parser
from localchat.tui.render.inline import inline_parser

if TYPE_CHECKING:
    from markdown_it.token import Token

_MAX_NESTED_ROWS = 16_000  # a block's rows times its depth, as each level handles each row again
_MAX_MARKER_CHARS = 200  # of a rule, or of a fence with its label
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
        if depth > MAX_DEPTH or depth * len(source) > _MAX_NESTED_ROWS or marker > _MAX_MARKER_CHARS:
            parsed += as_written("\n".join(source), block[0].map)
            continue
        for token in block:
            if token.type == "inline":
                token.children = _parse_inline(token.content)
        parsed += block
    _mark_items(parsed, rows)
    return parsed


def parse_blocks(text: str, indented_code: bool = True) -> "list[Token]":
    """Leaves the text inside each block unparsed."""
    return block_parser(indented_code).parse(text)


def as_written(text: str, rows: list[int] | None = None) -> "list[Token]":
    from markdown_it.token import Token

    inline = Token("inline", "", 0, level=1, children=[Token("text", "", 0, content=text)])
    return [Token("paragraph_open", "p", 1, map=rows), inline, Token("paragraph_close", "p", -1)]


def quick_to_highlight(code: str) -> bool:
    return all(max(map(len, runs.findall(code)), default=0) <= longest for runs, longest in _LONGEST_HIGHLIGHTED)


def _parse_inline(text: str) -> "list[Token]":
    tokens = inline_parser().parseInline(text)[0].children or []
    if any(token.level > MAX_DEPTH for token in tokens):
        return as_written(text)[1].children or []
    return tokens


def _mark_items(tokens: "list[Token]", rows: list[str]) -> None:
    """Gives each item the mark to show. A number is as written, and so are `+` and `-` together, as in a diff."""
    items = [token for token in tokens if token.type == "list_item_open"]
    edges = ((row, item.level) for item in items if item.markup == "+" for row in item.map or ())
    # A list beyond a blank row may be in another chunk of a stream, so it is no neighbour.
    signed = {(row, level) for row, level in edges if row and rows[row - 1].strip()}
    marks: dict[int, str] = {}
    for token in tokens:
        if token.type == "bullet_list_open":
            is_beside = any((row, token.level + 1) in signed for row in token.map or ())
            is_sign = token.markup == "+" or (token.markup == "-" and is_beside)
            marks[token.level + 1] = token.markup if is_sign else "•"
        elif token.type == "list_item_open":
            token.meta["mark"] = token.info + token.markup if token.info else marks[token.level]
