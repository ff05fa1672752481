"""The text inside a block. Backslashes, entities and angle brackets are text, as they are in paths and code."""

import re
from functools import cache
from typing import TYPE_CHECKING

from localchat.tui.render.emphasis import pair_marks, scan_marks
from localchat.tui.render.maths import inline_maths

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_inline import StateInline

_MAX_BRACKET_DEPTH = 6  # the parser searches this deep for the end of a link, from every `[`
_LINK_START = re.compile(r"(?<![A-Za-z0-9_\]\\])!?\[")  # `handlers[name](event)` is a call
_LINK_TARGET = re.compile(r"""\(((?:<[^<>\n]*>|(?:[^\s()]|\([^\s()]*\))++)(?: +(?:"[^"\n]*"|'[^'\n]*'))?)\)""")
_ADDRESS = re.compile(r"\w[.:]\w|/|^#")  # `[a-z](\d+)` is a regex
# Text that would open maths or code: an escaped price, and the apostrophe of don`t.
_LITERAL = re.compile(r"(?<![\w\\:])\\\$(?=\d)|(?<=[A-Za-z])`(?=(?:[tsmd]|re|ll|ve)\s)")


@cache
def inline_parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("js-default", {"maxNesting": _MAX_BRACKET_DEPTH})
    rules, later_rules = parser.inline.ruler, parser.inline.ruler2
    rules.enableOnly(["text", "newline", "escape", "backticks", "emphasis", "link"])
    rules.before("escape", "maths", inline_maths)
    rules.at("newline", _newline)
    rules.at("escape", _literal)
    rules.at("emphasis", scan_marks)
    rules.at("link", _link)
    later_rules.enableOnly(["emphasis", "fragments_join"])
    later_rules.at("emphasis", pair_marks)
    return parser


def _newline(state: "StateInline", silent: bool) -> bool:
    """Every line end is kept, with the indent after it, as code may come with no fence."""
    if state.src[state.pos] != "\n":
        return False
    if not silent:
        state.pending = state.pending.rstrip(" ")
        state.push("hardbreak", "br", 0)
    state.pos += 1
    return True


def _literal(state: "StateInline", silent: bool) -> bool:
    if not (literal := _LITERAL.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.pending += literal[0][-1]
    state.pos = literal.end()
    return True


def _link(state: "StateInline", silent: bool) -> bool:
    """A link or an image, whose `href` is its address and its title as they were written."""
    if not (start := _LINK_START.match(state.src, state.pos, state.posMax)):
        return False
    label_end = state.md.helpers.parseLinkLabel(state, start.end() - 1)
    target = _LINK_TARGET.match(state.src, label_end + 1, state.posMax) if label_end >= 0 else None
    if not target or not _ADDRESS.search(target[1]):
        return False
    if not silent:
        end, state.pos, state.posMax = state.posMax, start.end(), label_end
        state.push("link_open", "a", 1).attrs = {"href": target[1]}
        state.md.inline.tokenize(state)
        state.push("link_close", "a", -1)
        state.posMax = end
    state.pos = target.end()
    return True
