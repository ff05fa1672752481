"""Sets the terms of a formula on one line, with the spaces and brackets that keep its meaning."""

import unicodedata
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

_SUPERSCRIPTS = dict(
    zip(
        "0123456789+-=()abcdefghijklmnoprstuvwxyzT⊤′″‴∘†",
        "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖʳˢᵗᵘᵛʷˣʸᶻᵀᵀ′″‴°†",
        strict=True,
    )
)
_SUBSCRIPTS = dict(zip("0123456789+-=()aehijklmnoprstuvx", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ", strict=True))
_DIGRAPHS = ("<=", ">=", "==", ":=", "->", "=>", "<<", ">>", "**")
_RADICALS = {"": "√", "2": "√", "3": "∛", "4": "∜"}


class Kind(Enum):
    ATOM = auto()
    GROUP = auto()  # in brackets
    TEXT = auto()
    FRACTION = auto()
    ROOT = auto()
    FUNCTION = auto()
    BIG_OPERATOR = auto()  # a sum, an integral or a limit
    OPERATOR = auto()  # binary operators and relations
    SLASH = auto()
    POSTFIX = auto()
    OPEN = auto()
    CLOSE = auto()
    PUNCTUATION = auto()
    SPACE = auto()


class Term(NamedTuple):
    text: str
    kind: Kind = Kind.ATOM
    scripted: bool = False
    open_ended: bool = False  # as in `x_b`, where a letter after it would read as part of the index


SPACE = Term(" ", Kind.SPACE)
_FACTORS = (Kind.ATOM, Kind.GROUP, Kind.TEXT, Kind.ROOT)
_BOUNDARIES = (Kind.OPERATOR, Kind.PUNCTUATION, Kind.OPEN, Kind.CLOSE)
_EDGE = Term("", Kind.PUNCTUATION)
_KINDS = {
    **dict.fromkeys("∞∂∇∅∀∃∄¬∠△□◻|‖⊤′⋯⋮⋱", Kind.ATOM),
    **dict.fromkeys("∑∏∐∫∬∭∮⋃⋂⋁⋀⨁⨂", Kind.BIG_OPERATOR),
    **dict.fromkeys("-*·•", Kind.OPERATOR),
    **dict.fromkeys(",;.", Kind.PUNCTUATION),
    **dict.fromkeys("/:", Kind.SLASH),
    "!": Kind.POSTFIX,
}
_CATEGORY_KINDS = {"Sm": Kind.OPERATOR, "Ps": Kind.OPEN, "Pe": Kind.CLOSE}


def symbol(char: str) -> Term:
    return Term(char, _KINDS.get(char) or _CATEGORY_KINDS.get(unicodedata.category(char), Kind.ATOM))


def fraction(numerator: Sequence[Term], denominator: Sequence[Term]) -> Term:
    above, below = _grouped(numerator), _grouped(denominator)
    is_product = all(_is_factor(term) and not term.open_ended for term in above)
    is_differential = len(below) == 2 and below[0].text in ("d", "∂", "Δ") and below[1].kind is Kind.ATOM
    top = joined(above) if above and is_product else f"({joined(above)})"
    bottom = joined(below) if is_differential or (len(below) == 1 and _is_factor(below[0])) else f"({joined(below)})"
    return Term(f"{top}/{bottom}", Kind.FRACTION)


def root(radicand: Sequence[Term], index: Sequence[Term]) -> Term:
    inner, degree = _unit(radicand).text, joined(index, compact=True)
    if degree in _RADICALS:
        return Term(_RADICALS[degree] + inner, Kind.ROOT)
    # Like a fraction, it needs brackets beside a factor, whose power its index would seem to be.
    raised = _translated(degree, _SUPERSCRIPTS)
    return Term(f"{raised}√{inner}" if raised else f"{inner}^(1/{_unit(index).text})", Kind.FRACTION)


def with_scripts(base: Sequence[Term], below: Sequence[Term], above: Sequence[Term]) -> list[Term]:
    """Unicode has only some letters raised or lowered. Other scripts are written with `^` and `_`."""
    term = _unit(base) if base else Term("")
    text, open_ended = term.text, False
    for mark, script, table in (("_", below, _SUBSCRIPTS), ("^", above, _SUPERSCRIPTS)):
        if written := joined(script, compact=True):
            small = _translated(written, table)
            is_name = mark == "_" and written.isascii() and written.isalpha()
            open_ended = not small and (len(written) == 1 or is_name)
            text += small or (mark + written if open_ended else f"{mark}({written})")
    return [*[SPACE] * (not base), Term(text, term.kind, True, open_ended)]


def joined(terms: Sequence[Term], compact: bool = False) -> str:
    """`compact` leaves out the spaces around operators."""
    terms = _grouped(terms, compact)
    solid = [_EDGE, _EDGE, *(term for term in terms if term.kind is not Kind.SPACE), _EDGE]
    text, at, space = "", 1, False
    for term in terms:
        if term.kind is Kind.SPACE:
            space = True
            continue
        at += 1
        before, after = solid[at - 1], solid[at + 1]
        if term.kind in (Kind.FRACTION, Kind.ROOT) and not _stands_alone(before, term, after):
            term = Term(f"({term.text})", Kind.GROUP)
        is_spaced = term.kind is Kind.OPERATOR and not compact and not _is_sign(solid[at - 2], before, term)
        if (space or is_spaced or _needs_space(before, term)) and text[-1:].strip() and term.text[:1].strip():
            text += " "
        text, space = text + term.text, is_spaced
    return text.strip(" ")


def _grouped(terms: Sequence[Term], compact: bool = False) -> list[Term]:
    """With each pair of brackets, factorial, digraph and mixed number made one term."""
    result: list[Term] = []
    opened: list[int] = []
    for term in terms:
        if term.kind is Kind.CLOSE and opened:
            start = opened.pop()
            text = result[start].text + joined(result[start + 1 :], compact) + term.text
            result[start:] = [term._replace(text=text, kind=Kind.GROUP)]
        elif term.kind is Kind.POSTFIX and result and result[-1].kind in (Kind.ATOM, Kind.GROUP):
            result[-1] = result[-1]._replace(text=result[-1].text + term.text, scripted=True)
        elif result and result[-1].text + term.text in _DIGRAPHS:
            result[-1] = Term(result[-1].text + term.text, Kind.OPERATOR)
        elif result and _is_mixed_number(result[-1], term):
            result[-1] = Term(f"{result[-1].text} {term.text}", Kind.FRACTION)
        else:
            opened += [len(result)] * (term.kind is Kind.OPEN)
            result.append(term)
    return result


def _unit(terms: Sequence[Term]) -> Term:
    """The terms as one, which a power or a root applies to as a whole."""
    match _grouped(terms):
        case [term] if not term.scripted and term.kind not in (Kind.FRACTION, Kind.ROOT):
            return term
    return Term(f"({joined(terms)})", Kind.GROUP)


def _is_factor(term: Term) -> bool:
    return term.kind in _FACTORS and (term.kind is not Kind.TEXT or term.text.isalnum())


def _stands_alone(before: Term, term: Term, after: Term) -> bool:
    """Whether a fraction or a root is clear without brackets."""
    ends = after.kind in _BOUNDARIES or after.text.startswith(" ")
    starts = (before.kind in (*_BOUNDARIES, Kind.BIG_OPERATOR) and before.text != "÷") or before.text.endswith(" ")
    return ends and (starts or term.kind is Kind.ROOT)


def _is_mixed_number(before: Term, term: Term) -> bool:
    is_whole = before.kind is Kind.ATOM and before.text.isdecimal()
    return is_whole and term.kind is Kind.FRACTION and term.text.replace("/", "").isdecimal()


def _is_sign(earlier: Term, before: Term, term: Term) -> bool:
    leads = (Kind.OPERATOR, Kind.PUNCTUATION, Kind.OPEN, Kind.SLASH, Kind.FUNCTION, Kind.BIG_OPERATOR)
    return term.text in ("+", "-", "±", "∓") and (earlier if before.text == "|" else before).kind in leads


def _needs_space(before: Term, term: Term) -> bool:
    if term.kind in (Kind.PUNCTUATION, Kind.CLOSE):
        return False
    if term.kind in (Kind.FUNCTION, Kind.BIG_OPERATOR) and before.kind in (*_FACTORS, Kind.FRACTION):
        return before.text != "|"
    if before.kind is Kind.FUNCTION and not before.open_ended:
        return term.kind is not Kind.GROUP
    return before.kind is Kind.BIG_OPERATOR or before.open_ended


def _translated(text: str, table: dict[str, str]) -> str:
    """Empty unless the table has every character."""
    return "".join(table[char] for char in text) if all(char in table for char in text) else ""
