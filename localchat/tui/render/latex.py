"""LaTeX maths to Unicode. latex2mathml parses it and knows its symbols; a formula with any other command is refused."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate

from latex2mathml.commands import FUNCTIONS
from latex2mathml.symbols_parser import convert_symbol
from latex2mathml.walker import Node, walk
from rich.cells import cell_len

from localchat.tui.render.terms import SPACE, Kind, Term, fraction, joined, root, symbol, with_scripts

_MAX_DEPTH = 20
# The parser expands or drops these without a trace. A macro can also take exponential time.
_REFUSED = re.compile(r"\\(?:def|new(?:command|environment)|DeclareMathOperator|leftroot|uproot|mathchoice)(?![a-z])")
# TeX would raise only the first character of `2^10` or `x^(n+1)`, which is seldom what a model means.
_AMBIGUOUS = re.compile(r"(?<!\\)[_^]\s*(?:\d\.?\d|\(|-[\w\\])")
_REWRITES = re.compile(
    r"""(?P<kept>\\(?:text[a-z]*|mbox|operatorname\*?|begin|end|tag)\s*\{[^{}%]*\})
    | (?P<row>\\\\\[[\d.]+[a-z]{2}\])
    | (?P<not>\\not(?![A-Za-z]))
    | (?P<size>\\(?:[Bb]igg?[lrm]?|middle|(?:no)?limits|(?:display|text)style)(?![A-Za-z]))
    | \\(?:[A-Za-z]+|.)
    | (?P<percent>%)
    | (?P<spaced>[,;:](?=\s) | [A-Za-z]{2,}(?=\s+[^\W_]) | [^\W_](?=\s+[A-Za-z]{2}))
    | [A-Za-z]+""",
    re.VERBOSE,
)
_NEGATION = "\u0338"
_BREAK = Term("\n", Kind.PUNCTUATION)
_GAP = Term("  ", Kind.PUNCTUATION)
_FIXED: dict[str, list[Term]] = {
    **{name: [] for name in ("", r"\!", r"\nonumber", r"\notag", r"\hline")},
    **{name: [SPACE] for name in ("\\ ", "\\\n", "~", r"\,", r"\:", r"\;")},
    **{name: [_GAP] for name in (r"\quad", r"\qquad")},
    **{name: [Term(name[1:], Kind.FUNCTION)] for name in (*FUNCTIONS, r"\det", r"\gcd", r"\Pr", r"\arg")},
    **{name: [Term(name[1:], Kind.FUNCTION)] for name in (r"\max", r"\min", r"\sup", r"\inf", r"\argmax", r"\argmin")},
    **{name: [Term(name[1:], Kind.BIG_OPERATOR)] for name in (r"\lim", r"\liminf", r"\limsup")},
    r"\bmod": [Term("mod", Kind.OPERATOR)],
    r"\cdot": [symbol("·")],
    r"\dprime": [Term("″")],
    r"\trprime": [Term("‴")],
    "\\\\": [_BREAK],
}
_ACCENTS = {
    **dict.fromkeys((r"\hat", r"\widehat"), "\u0302"),
    **dict.fromkeys((r"\tilde", r"\widetilde"), "\u0303"),
    **dict.fromkeys((r"\vec", r"\overrightarrow"), "\u20d7"),
    r"\bar": "\u0304",
    r"\overline": "\u0305",
    r"\dot": "\u0307",
    r"\ddot": "\u0308",
}
_TEXTS = (r"\text", r"\textbf", r"\textit", r"\textrm", r"\textsf", r"\texttt", r"\textnormal", r"\mbox")
_PLAIN_FONTS = (r"\mathrm", r"\mathit", r"\mathsf", r"\mathtt")
_FONTS = (r"\mathbb", r"\mathbf", r"\mathcal", r"\mathscr", r"\mathfrak")
_WRAPPERS = ("{}", r"\boxed", r"\boldsymbol", r"\equation", r"\equation*")
_EQUATIONS = (r"\align", r"\align*", r"\aligned", r"\split", r"\gather", r"\gather*", r"\gathered")
_MATRICES = {
    r"\matrix": "[]",
    r"\array": "[]",
    r"\bmatrix": "[]",
    r"\pmatrix": "[]",  # `(1, 2)` would read as a point or an interval
    r"\vmatrix": "||",
    r"\Vmatrix": "‖‖",
    r"\Bmatrix": "{}",
    r"\cases": "{}",
}


class _UnsupportedError(Exception):
    pass


@lru_cache(maxsize=2048)  # a chunk is parsed again for each frame
def to_unicode(latex: str) -> str:
    """Empty if any part of the formula would be lost."""
    depths = [0, *accumulate((mark == "{") - (mark == "}") for mark in re.findall(r"\\.|[{}]", latex))]
    if depths[-1] or max(depths) > _MAX_DEPTH or _REFUSED.search(latex) or _AMBIGUOUS.search(latex):
        return ""
    try:
        nodes = walk(_REWRITES.sub(_rewritten, latex))
    except Exception:  # its errors have no common base, and bad input also raises built-in ones
        return ""
    try:
        return joined(_terms(nodes)).strip("\n")
    except (_UnsupportedError, RecursionError):
        return ""


def _rewritten(match: re.Match[str]) -> str:
    """A model's `%` is no comment, and the spaces that it puts around words and after commas are meant."""
    rewrites = {"row": "\\\\", "not": _NEGATION, "size": " ", "percent": r"\%", "spaced": match[0] + "\\ "}
    return rewrites.get(match.lastgroup or "", match[0])


def _terms(nodes: Iterable[Node]) -> list[Term]:
    terms: list[Term] = []
    for term in (term for node in nodes for term in _node(node)):
        if terms and terms[-1].text == _NEGATION:
            term = term._replace(text=unicodedata.normalize("NFC", term.text + terms.pop().text))
        terms.append(term)
    return terms


def _node(node: Node) -> list[Term]:
    name, children = node.token, node.children or ()
    is_binomial = name in (r"\binom", r"\dbinom", r"\tbinom") or (name, node.delimiter) == (r"\frac", "()")
    if (node.attributes and not is_binomial) or (node.alignment and name != r"\array"):
        raise _UnsupportedError
    if name in _WRAPPERS:
        return _terms(children)
    if name in _EQUATIONS:
        return _equations(children)
    if name in _MATRICES:
        return _matrix(children, _MATRICES[name])
    if name == r"\left":
        return _fenced(node.delimiter, _terms(children[:-1]), children[-1].delimiter)
    if node.text is not None:
        return _text(name, node.text)
    arguments = [_node(child) for child in children]
    if is_binomial and len(arguments) == 2:
        return [Term(f"C({joined(arguments[0])}, {joined(arguments[1])})")]
    return _command(name, arguments) if arguments else _leaf(name)


def _command(name: str, arguments: list[list[Term]]) -> list[Term]:
    match name, arguments:
        case r"\frac" | r"\dfrac" | r"\tfrac" | r"\cfrac", [numerator, denominator]:
            return [fraction(numerator, denominator)]
        case r"\sqrt", [radicand]:
            return [root(radicand, [])]
        case r"\root", [radicand, index]:
            return [root(radicand, index)]
        case "^", [base, above]:
            return with_scripts(base, [], above)
        case "_", [base, below]:
            return with_scripts(base, below, [])
        case "_^", [base, below, above]:
            return with_scripts(base, below, above)
        case r"\pmod", [modulus]:
            return [Term(f" (mod {joined(modulus)})", Kind.TEXT)]
        case r"\mod", [modulus]:
            return [*_FIXED[r"\bmod"], *modulus]
        case _, [inner] if name in _ACCENTS:
            return [_accented(name, joined(inner))]
        case _, [inner] if name in _PLAIN_FONTS:
            return [Term(word)] if (word := joined(inner)).isalpha() else inner
        case _, [inner] if name in _FONTS:
            return [term._replace(text=_lookup(f"{name}{{{term.text}}}") or term.text) for term in inner]
    raise _UnsupportedError


def _leaf(token: str) -> list[Term]:
    if token in _FIXED:
        return _FIXED[token]
    if name := re.fullmatch(r"\\operatorname\*?\{(.+)\}", token):
        return [Term(name[1], Kind.FUNCTION)]
    if token.startswith("&#x"):  # a letter in another font
        return [Term(html.unescape(token))]
    if token.startswith("\\") and (char := _lookup(token)) and unicodedata.category(char)[0] not in "MC":
        return [symbol(char)]
    if token.startswith("\\") or token in ("{", "}", "&", "^", "_"):
        raise _UnsupportedError
    # The parser takes `-2ex` for a length, and so for one token.
    return [Term(part) if len(part) > 1 else symbol(part) for part in re.findall(r"\d*\.?\d+|.", token)]


def _lookup(command: str) -> str:
    code = convert_symbol(command)
    return chr(int(code, 16)) if code else ""


def _text(name: str, text: str) -> list[Term]:
    if name == r"\tag":
        return [_GAP, *_text(r"\text", f"({text})")]
    if name not in _TEXTS or re.search(r"[\\${]", re.sub(r"\\[%$&#_ ]", "", text)):
        raise _UnsupportedError
    return [Term(re.sub(r"\s+", " ", text.replace("\\", "")), Kind.TEXT)] if text else []


def _accented(name: str, text: str) -> Term:
    if len(text) == 1 or (name == r"\overline" and text.isascii() and text.isalnum()):
        return Term("".join(char + _ACCENTS[name] for char in text))
    return Term(f"{name[1:].replace('overrightarrow', 'vec')}({text})")


def _fenced(opening: str | None, inner: list[Term], closing: str | None) -> list[Term]:
    left, right = ("" if mark in (".", None) else joined(_leaf(mark or "")) for mark in (opening, closing))
    if not (left and right):
        return [*map(symbol, left), *inner, *map(symbol, right)]
    return [Term(left, Kind.OPEN), *inner, Term(right, Kind.CLOSE)]


def _rows(nodes: Iterable[Node]) -> Iterator[list[list[Term]]]:
    """The cells of each row that is not empty."""
    row: list[list[Node]] = [[]]
    for node in (*nodes, Node("\\\\")):
        if node.token == "\\\\":
            if any(cells := [_terms(cell) for cell in row]):
                yield cells
            row = [[]]
        elif node.token == "&":
            row.append([])
        else:
            row[-1].append(node)


def _matrix(nodes: Iterable[Node], brackets: str) -> list[Term]:
    rows = (", ".join(joined(cell).removesuffix(",") for cell in row) for row in _rows(nodes))
    return [Term(brackets[0] + "; ".join(rows) + brackets[1], Kind.GROUP)]


def _equations(nodes: Iterable[Node]) -> list[Term]:
    """A line for each, aligned at its first `&`."""
    rows = []
    for first, *rest in _rows(nodes):
        left = joined(first) if rest else ""
        line = joined([*first, *(term for cell in rest for term in (SPACE, *cell))])
        rows.append((cell_len(left) + bool(left), line))
    column = max((width for width, _ in rows), default=0)
    return [Term("".join("\n" + " " * (column - width) + line for width, line in rows), Kind.TEXT)]
