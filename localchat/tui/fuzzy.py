"""Ranks paths by how well a few typed letters match them."""

import re
from collections.abc import Iterable
from enum import IntEnum, auto
from itertools import islice

from localchat.documents.tree import depth_of, folded, name_of

_MAX_RANKED = 2000  # of each kind of candidate: ranking a path costs far more than testing it
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")


class MatchKind(IntEnum):
    """Best first. The examples find session/turn.py."""

    FILE_NAME = auto()  # turn.py, turnpy
    NAME_START = auto()  # tu
    NAME_WORDS = auto()  # tupy
    PATH_WORDS = auto()  # sesturn
    IN_NAME = auto()  # urn
    SCATTERED_IN_NAME = auto()  # trn
    SCATTERED = auto()  # sntrn


def best_matches(typed: str, paths: Iterable[str]) -> list[str]:
    """The paths that have the typed characters in order, best first. Of very many, the first are ranked."""
    wanted = folded(typed)
    in_order = _in_order(wanted)
    found = [(path, name_of(text)) for path in paths if in_order.match(text := folded(path))]
    kinds = (
        (path for path, name in found if name.startswith(wanted)),
        (path for path, name in found if in_order.match(name)),
        (path for path, _ in found),
    )
    candidates = {path for kind in kinds for path in islice(kind, _MAX_RANKED)}
    return sorted(candidates, key=lambda path: (*_match(wanted, path), depth_of(path), len(name_of(path)), path))


def is_file_name(typed: str, path: str) -> bool:
    """Whether it is a file's whole name, with the extension. Case and punctuation do not count."""
    name = path.rpartition("/")[2]
    return "." in name[1:] and _letters(folded(name)) == _letters(folded(typed))


def _match(wanted: str, path: str) -> tuple[MatchKind, int]:
    """And in how many pieces, if it is by words."""
    name = folded(name_of(path))
    if is_file_name(wanted, path):
        return MatchKind.FILE_NAME, 0
    if name.startswith(wanted):
        return MatchKind.NAME_START, 0
    letters = _letters(wanted)
    if pieces := _word_starts(letters, name_of(path)):
        return MatchKind.NAME_WORDS, pieces
    folder = path.removesuffix("/").rpartition("/")[0]
    # A match of the folder alone says nothing for this one of its files.
    if (pieces := _word_starts(letters, path)) and pieces != _word_starts(letters, folder):
        return MatchKind.PATH_WORDS, pieces
    if wanted in name:
        return MatchKind.IN_NAME, 0
    return MatchKind.SCATTERED_IN_NAME if _in_order(wanted).match(name) else MatchKind.SCATTERED, 0


def _word_starts(letters: str, text: str) -> int:
    """The fewest starts of the text's words that spell the letters, in order. 0 if none do."""
    fewest = {0: 0}  # by how many letters they spell
    for word in map(folded, _WORD.findall(text)):
        for done, pieces in list(fewest.items()):
            for end, (letter, typed) in enumerate(zip(word, letters[done:], strict=False), done + 1):
                if letter != typed:
                    break
                fewest[end] = min(pieces + 1, fewest.get(end, end))
    return fewest.get(len(letters), 0)


def _in_order(wanted: str) -> re.Pattern[str]:
    """It never backtracks."""
    return re.compile("".join(f"[^{char}]*+{char}" for char in map(re.escape, wanted)))


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text)
