"""Emphasis, by stricter rules than CommonMark's, so that `2*3*4`, globs and pointers keep their stars.

A mark opens at the start of a word and closes at the end of one, with the same length. In scripts that have no spaces,
every character is the edge of a word. Any other mark is text.
"""

import re
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

_TAGS = {"*": ["em"], "_": ["em"], "**": ["strong"], "***": ["em", "strong"], "~~": ["s"]}  # `__` is mostly __init__
_BOLD = ("**", "***")  # seldom anything else, so the rules for the other, light marks are stricter
_RUN = re.compile(r"\*+|_+|~+")
# Thai to Myanmar, Khmer, Chinese, Japanese, and Korean, whose particles follow a word directly.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7af\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]")
_ENCLOSED = ('""', "''", "“”", "‘’", "()", "[]", "{}", "<>", "「」", "（）")
_NOT_BEFORE_OPENER = "\\)]}.^$%#@&+=?"
_NOT_AFTER_LIGHT_OPENER = re.compile(r"\.(?!\.\.)|[/\\,;:)\]}?+=|_-]")
_NOT_BEFORE_LIGHT_CLOSER = re.compile(r"(?:[/\\(\[{_=-]|\s\.|\b(?:char|int|void|float|double|\w+_t))\Z")
_EXTENSION = re.compile(r"\.[a-z{\[*]")
_CONTEXT = 20  # characters
_MAX_OPEN = 30


class _Run(NamedTuple):
    token: "Token"
    marks: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.marks)


def scan_marks(state: "StateInline", silent: bool) -> bool:
    """Gives each run of marks a text token of its own, for `pair_marks`."""
    if silent or not (run := _RUN.match(state.src, state.pos, state.posMax)):
        return False
    token = state.push("text", "", 0)
    token.content = run[0]
    if run[0] in _TAGS:
        token.meta["start"] = state.pos
    state.pos = run.end()
    return True


def pair_marks(state: "StateInline") -> None:
    from markdown_it.token import Token

    stacks: list[list[_Run]] = [[]]  # of openers; a link has its own
    opening: dict[int, list[Token]] = {}
    closing: dict[int, list[Token]] = {}
    for token in state.tokens:
        if token.type == "link_open":
            stacks.append([])
        elif token.type == "link_close":
            stacks.pop()
        elif "start" in token.meta:
            run = _Run(token, token.content, token.meta["start"])
            pairs = _close(state.src, stacks[-1], run)
            for opener, marks in pairs:
                for tag in reversed(_TAGS[marks]):
                    opening.setdefault(id(opener), []).insert(0, Token(f"{tag}_open", tag, 1))
                    closing.setdefault(id(token), []).append(Token(f"{tag}_close", tag, -1))
                opener.content, token.content = opener.content[len(marks) :], token.content[len(marks) :]
            if not pairs and _opens(state.src, run):
                stacks[-1] = [*stacks[-1][-_MAX_OPEN:], run]
    state.tokens[:] = [
        part for token in state.tokens for part in (*closing.get(id(token), ()), token, *opening.get(id(token), ()))
    ]


def _close(text: str, openers: list[_Run], run: _Run) -> "list[tuple[Token, str]]":
    """Takes the openers that a run closes off the stack. `***` can also pair with a `*` and a `**`."""
    pairs, left = [], run.marks
    for index in reversed(range(len(openers))):
        opener = openers[index]
        unpaired = opener.token.content
        marks = min(unpaired, left, key=len)
        fits = unpaired == left or (unpaired[0] == left[0] and "***" in (unpaired, left))
        if fits and _closes(text, opener, run, marks):
            pairs.append((opener.token, marks))
            del openers[index + (marks != unpaired) :]
            if not (left := left[len(marks) :]):
                break
    return pairs


def _opens(text: str, run: _Run) -> bool:
    before, after = _neighbours(text, run)
    if after.isspace() or before + after in _ENCLOSED or before == "\\":
        return False
    if run.marks in _BOLD:
        if _UNSPACED.search(before + after):
            return True
        starts_phrase = before == "=" or (before in ".?" and after.isupper())
        return starts_phrase or not (before.isalnum() or before in _NOT_BEFORE_OPENER)
    if _NOT_AFTER_LIGHT_OPENER.match(text, run.end) or before in _NOT_BEFORE_OPENER:
        return False
    if not before.isalnum():
        return before != "/" or text[run.start - 2 : run.start - 1] == run.marks[0]  # as in *a*/*b*
    is_formula = "=" in text[max(0, run.start - _CONTEXT) : run.end + _CONTEXT]
    return run.marks != "_" and bool(_UNSPACED.match(before)) and not is_formula


def _closes(text: str, opener: _Run, run: _Run, marks: str) -> bool:
    before, after = _neighbours(text, run)
    inner = text[opener.end : run.start]
    if not inner or before.isspace() or before in "([{":
        return False
    if any(other[0] == marks for other in _RUN.finditer(inner)):  # as in `*test*.py and *old*`
        return False
    if marks in _BOLD:
        is_glob = before in "/\\" and (inner[0] in "/." or after in "/\\")
        is_pointer = text.endswith(("char", "void"), 0, run.start) and " " in inner
        # As in `**Note:**text` and `**N**ational`.
        splits_word = before == ":" or (inner.isalnum() and after.isalpha())
        ends_word = not after.isalnum() or splits_word or bool(_UNSPACED.search(before + after))
        return ends_word and not is_glob and not is_pointer
    if _NOT_BEFORE_LIGHT_CLOSER.search(text, max(opener.end, run.start - _CONTEXT), run.start):
        return False
    if _EXTENSION.match(text, run.end) or after in "(\\" or before + after in _ENCLOSED:
        return False
    return not after.isalnum() or (run.marks != "_" and bool(_UNSPACED.match(after)))


def _neighbours(text: str, run: _Run) -> tuple[str, str]:
    return text[run.start - 1 : run.start] or " ", text[run.end : run.end + 1] or " "
