"""Finds LaTeX maths in Markdown, and tells it from prices, shell variables and regexes."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it.rules_block import StateBlock
    from markdown_it.rules_inline import StateInline

_MAX_CHARS = 2000
_MAX_ROWS = 60
# Those that `latex.py` converts. They need no delimiters around them.
_BEGIN = re.compile(
    r"\\begin\{(?P<name>(?:equation|align|gather)\*?|aligned|gathered|split|[bBpvV]?matrix|array|cases)\}"
)
# A search for the end stops at the next opening delimiter, so all of them together read a text once.
FORMULA = re.compile(
    rf"""(?<![\\$A-Za-z0-9])\$\$ (?P<dollars>(?:[^\\$`]|\\[\s\S]){{1,{_MAX_CHARS}}}+) \$\$
    | (?<![\\$A-Za-z0-9])\$ (?P<dollar>(?:[^\\$`\n]|\\.){{1,{_MAX_CHARS}}}+) \$(?![$({{A-Za-z0-9]|_[A-Za-z])
    | (?<![\\A-Za-z0-9])\\\( (?P<round>(?:[^\\`]|\\[^()]){{1,{_MAX_CHARS}}}+) \\\)(?!\\[\d{{]|[+?]\S)
    | (?<![\\A-Za-z0-9])\\\[ (?P<square>(?:[^\\`]|\\[^\[\]]){{1,{_MAX_CHARS}}}+) \\\]
    | (?<![\\$A-Za-z0-9])(?P<environment>{_BEGIN.pattern}
        (?P<body>(?:[^\\`]|\\(?!(?:begin|end)\{{(?P=name)\}})[\s\S]){{1,{_MAX_CHARS}}}+) \\end\{{(?P=name)\}})""",
    re.VERBOSE,
)
_COMMAND = re.compile(r"\\[A-Za-z]{2}")
_OPERATOR = re.compile(r"[=^_<>]|\w ?[+*/] ?\w|\w - \w")
_REGEX = re.compile(r"\.[*+]|\[\^|a-z|A-Z|\b0-9(?!\d)|\\[bdswBDSW.](?![A-Za-z])|[a-z]\\\|[a-z]|^\^\D|[\w\]][*+?]$")
_NAME = re.compile(r"[A-Za-z]{2}_[A-Za-z]{2}|[/:]$")  # as in `$my_dir/$`
_PROSE = re.compile(
    r"""[A-Za-z]{5} | [A-Z][a-z]{2} | \b(?!(?:log|exp|sin|cos|tan|max|min|mod)\b)[a-z]{3,}\b(?!\()
    | \b(?:or|to|in|is|of|at|on|vs|cd|ls)\b | [^\W\x00-\u03ff] | [，、。]""",
    re.VERBOSE,
)
_SHELL_NAME = re.compile(r"HOME|PATH|USER|PWD|TERM|LANG")


def inline_maths(state: "StateInline", silent: bool) -> bool:
    """A formula's token has its source in `meta`. One that cannot be converted is shown as written."""
    match = FORMULA.match(state.src, state.pos, state.posMax)
    if not match or not _is_maths(match):
        return False
    if not silent:
        from localchat.tui.render.latex import to_unicode  # its table of symbols is slow to load

        token = state.push("maths", "", 0)
        token.content, token.meta["source"] = to_unicode(_latex(match).strip()) or match[0], match[0]
    state.pos = match.end()
    return True


def display_maths(state: "StateBlock", start: int, end: int, silent: bool) -> bool:
    """Makes a formula of several rows one paragraph, so that a row such as `- b` or `=` starts no other block.

    It has no blank row, as what comes before one is final in a stream.
    """
    first = state.bMarks[start] + state.tShift[start]
    if not ((begin := _BEGIN.match(state.src, first)) or state.src.startswith(("$$", "\\["), first)):
        return False
    edge = re.escape(rf"\end{{{begin['name']}}}") if begin else r"\$\$|\\\]|(?<!\\)\\\["
    rows: list[str] = []
    for row in range(start, min(end, start + _MAX_ROWS)):
        if state.isEmpty(row) or state.sCount[row] < min(state.blkIndent, state.sCount[start]):
            return False
        rows.append(state.src[state.bMarks[row] + state.tShift[row] : state.eMarks[row]].rstrip())
        if re.search(edge, rows[-1][2 * (row == start) :]):
            break
    match = FORMULA.match(text := "\n".join(rows))
    if len(rows) == 1 or not match or not _is_maths(match):
        return False
    if not silent:
        state.line = start + len(rows)
        state.push("paragraph_open", "p", 1).map = [start, state.line]
        state.push("inline", "", 0).content = text
        state.push("paragraph_close", "p", -1)
    return True


def _is_maths(match: re.Match[str]) -> bool:
    if body := match["body"]:  # not as in "between \begin{align} and \end{align}", or with only dots inside
        return bool(re.search(r"\w", body) and (re.search(r"[\\&\n=^_]", body) or not _PROSE.search(body)))
    padded = _latex(match)
    latex = padded.strip()
    starts_padded, ends_padded = padded[0].isspace(), padded[-1].isspace()
    if not latex or (match.lastgroup == "dollar" and starts_padded != ends_padded):
        return False
    if _COMMAND.search(latex):
        return True
    if _REGEX.search(latex) or _NAME.search(latex) or _SHELL_NAME.search(latex):
        return False
    if _OPERATOR.search(latex) and ("=" in latex or "{" in latex or not _PROSE.search(latex)):
        return True
    # What is left is short, like `x` or `(1, 2)`. Square brackets around that are more often escaped ones.
    return not _PROSE.search(latex) and (match.lastgroup != "square" or (starts_padded and ends_padded))


def _latex(match: re.Match[str]) -> str:
    return match[match.lastgroup or 0]
