"""The fixed texts that a template writes around reasoning, answers and calls: comparing them, and finding them.

An atom is a tag, a word or any other character. A marker matches with any whitespace between its atoms, because models
are loose about that. A number in it stands for any id, so `[CALL_ID]001[ARGS]` matches `[CALL_ID]a7x[ARGS]`.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from localchat.prompt.prefix import common_prefix

NAME = "\ufdd2"  # a noncharacter, standing for the name of a tool or an argument
ANY = "\ufdd3"  # further fields of a header, up to the marker's last tag
TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z][A-Z_ ]+\]")
_ATOM = re.compile(rf"{TAG.pattern}|\w+|\S")
_MAX_HEADER = 120  # characters

Kind = TypeVar("Kind")


def shared_start(text: str, other: str) -> str:
    """The start of `text` that `other` has too, in whole atoms."""
    count = common_prefix(_ATOM.findall(text), _ATOM.findall(other))
    return text[: [0, *(atom.end() for atom in _ATOM.finditer(text))][count]]


def shared_end(text: str, other: str) -> str:
    count = common_prefix(_ATOM.findall(text)[::-1], _ATOM.findall(other)[::-1])
    return text[[*(atom.start() for atom in _ATOM.finditer(text)), len(text)][-1 - count] :]


def without_start(text: str, other: str) -> str:
    return text[len(shared_start(text, other)) :]


def without_end(text: str, other: str) -> str:
    return text.removesuffix(shared_end(text, other))


def either(first: str, second: str) -> str:
    """A marker for two that differ in some words: `type="string"` and `type="number"` give `type="0"`."""
    others = iter(_ATOM.findall(second))
    return _ATOM.sub(lambda atom: atom[0] if atom[0] == next(others, "") else "0", first)


def starts_of(marker: str) -> list[str]:
    """A marker of several tags, and what is left of it where a reply ends after any of them."""
    return [marker, *(marker[: tag.end()] for tag in TAG.finditer(marker))]


@lru_cache(maxsize=256)
def pattern(marker: str) -> str:
    """The regular expression for a marker."""
    return "".join(_units(marker))


def _units(marker: str) -> list[str]:
    """The marker's pattern, in the steps in which its text can arrive."""
    atoms, units = _ATOM.findall(marker), []
    for index, atom in enumerate(atoms):
        units += [r"\s*+"] if index else []
        if atom == ANY:
            limit = atoms[-1] if TAG.fullmatch(atoms[-1]) else "<"  # it must not run on past the header's end
            units.append(f"(?:(?!{re.escape(limit)}).){{0,{_MAX_HEADER}}}?")
        elif atom.isdigit():
            units.append(r"[\w.:-]+")
        else:
            units += [r"[^\s<>]{1,256}" if char == NAME else re.escape(char) for char in atom]
    return [*units, r"(?=\W)"] if re.search(r"\w\n\Z", marker) else units  # or a longer word would match


class Found(NamedTuple, Generic[Kind]):
    start: int
    end: int
    kind: Kind | None  # None where the text ends in what may become a marker, or has none


class MarkerSet(Generic[Kind]):
    """Of markers at one place, an earlier kind wins, and then the longer marker."""

    def __init__(self, *groups: tuple[Kind, Sequence[str]]) -> None:
        listed = [(kind, text) for kind, texts in groups for text in sorted(set(texts), key=len, reverse=True)]
        self._kinds = [kind for kind, text in listed if text.strip()]
        self.texts = tuple(text for _, text in listed if text.strip())

    def find(self, text: str, final: bool, anchored: bool = False) -> Found[Kind]:
        """With `final`, no more text will come."""
        compiled = _compile(self.texts, final)
        if not (match := compiled.match(text) if anchored else compiled.search(text)):
            return Found(len(text), len(text), None)
        return Found(match.start(), match.end(), self._kinds[match.lastindex - 1] if match.lastindex else None)


@lru_cache(maxsize=64)
def _compile(markers: tuple[str, ...], final: bool) -> re.Pattern[str]:
    """A group for each marker. Its unfinished form follows it, so that a later marker cannot win too early."""
    choices = []
    for marker in markers:
        first, *rest = _units(marker)
        choices.append(f"({pattern(marker)})")
        choices += [] if final else [first + "".join(rf"(?:{unit}|\Z)" for unit in rest) + r"\Z"]
    return re.compile("|".join(choices) or "(?!)")
