"""Markdown's blocks, with the stock rules narrowed wherever they would drop what was written."""

import re
from functools import cache
from itertools import groupby, pairwise
from typing import TYPE_CHECKING

from localchat.tui.render.maths import FORMULA, display_maths

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.parser_block import RuleFuncBlockType
    from markdown_it.rules_block import StateBlock

MAX_DEPTH = 24  # of quotes, lists and emphasis
_MAX_MISSING_CELLS = 8  # a row, on average: the parser fills each one in
_UNDERLINE = re.compile(r"={3,}|-{3,}")
_CELL_PARTS = re.compile(rf"(?P<code>`[^`]+`) | {FORMULA.pattern} | \\\| | (?P<bar>\|)", re.VERBOSE)


@cache
def block_parser(indented_code: bool) -> "MarkdownIt":
    from markdown_it import MarkdownIt, rules_block  # not needed until there is a reply to show

    parser = MarkdownIt("js-default", {"maxNesting": MAX_DEPTH + 4}).disable("reference")
    parser.core.ruler.enableOnly(["normalize", "block"])
    rules = parser.block.ruler
    rules.at("table", _table, {"alt": ["paragraph"]})
    rules.after("code", "maths", display_maths, {"alt": ["paragraph"]})
    # These are text: `>>> 1` and `>= 5`; a crontab's `* * * * *`; a lone `*` or `#`.
    ends = ["paragraph", "blockquote"]
    rules.at("blockquote", _unless(r">(?![ \t]|$)", rules_block.blockquote), {"alt": [*ends, "list"]})
    rules.at("hr", _unless(r"(?:\* ){4}\*$", rules_block.hr), {"alt": [*ends, "list"]})
    rules.at("list", _unless(r"[*+-]$|\* \*[ /]", rules_block.list_block), {"alt": ends})
    rules.at("heading", _unless(r"#+$", _heading), {"alt": ends})
    rules.at("lheading", _underlined_heading)
    return parser if indented_code else parser.disable("code")


def _row(state: "StateBlock", row: int) -> str:
    return state.src[state.bMarks[row] + state.tShift[row] : state.eMarks[row]].rstrip()


def _unless(pattern: str, rule: "RuleFuncBlockType") -> "RuleFuncBlockType":
    is_text = re.compile(pattern).match
    return lambda state, start, end, silent: not is_text(_row(state, start)) and rule(state, start, end, silent)


def _heading(state: "StateBlock", start: int, end: int, silent: bool) -> bool:
    """Keeps the last `#` of `## Press #`. Only marks like the opening ones close a heading."""
    from markdown_it.rules_block import heading

    if not heading(state, start, end, silent):
        return False
    if not silent:
        marks, text = state.tokens[-1].markup, _row(state, start).lstrip("#").lstrip()
        state.tokens[-2].content = text.removesuffix(f" {marks}") if len(marks) > 1 else text
    return True


def _underlined_heading(state: "StateBlock", start: int, end: int, silent: bool) -> bool:
    """One row over three marks or more. A lone `=` is part of a sum, and `---` under a paragraph is a rule."""
    from markdown_it.rules_block import lheading

    is_underlined = start + 1 < end and _UNDERLINE.fullmatch(_row(state, start + 1))
    return bool(is_underlined) and lheading(state, start, start + 2, silent)


def _table(state: "StateBlock", start: int, end: int, silent: bool) -> bool:
    """The stock rule, except for a wide header over many rows that have few of its cells, and for surplus cells."""
    from markdown_it.rules_block import table

    if not table(state, start, end, True):
        return False
    stop = next((row for row in range(start + 2, end) if state.isEmpty(row)), end)
    bars = [state.src.count("|", state.bMarks[row], state.eMarks[row]) for row in range(start + 1, stop)]
    first = len(state.tokens)
    if bars[0] * len(bars) - sum(bars) > _MAX_MISSING_CELLS * len(bars) or not table(state, start, end, silent):
        return False
    cells = [token for token in state.tokens[first:] if token.type == "inline"]
    for rows, tokens in groupby(cells, lambda token: token.map or [start]):
        row = list(tokens)
        for token, text in zip(row, _cells(_row(state, rows[0]), len(row)), strict=True):
            token.content = text
    return True


def _cells(row: str, count: int) -> list[str]:
    """If a row has too many cells, a bar in code or maths parts none, and the last cell takes the rest."""
    cells = _without_edges(re.split(r"(?<!\\)\|", row))
    if len(cells) > count:
        cuts = [-1, *(part.start() for part in _CELL_PARTS.finditer(row) if part["bar"]), len(row)]
        cells = _without_edges([row[left + 1 : right] for left, right in pairwise(cuts)])
    cells[count - 1 :] = ["|".join(cells[count - 1 :])]
    return [_CELL_PARTS.sub(_unescaped, cell.strip()) for cell in cells] + [""] * (count - len(cells))


def _without_edges(cells: list[str]) -> list[str]:
    return cells[not cells[0] : len(cells) - (not cells[-1])]


def _unescaped(part: re.Match[str]) -> str:
    """In maths, `\\|` is the double bar of a norm."""
    return part[0] if FORMULA.fullmatch(part[0]) else part[0].replace("\\|", "|")
