"""`@path` in a message."""

import os
import re
from pathlib import Path
from typing import NamedTuple

_MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n]+)"|([^\s"]+))')
_PUNCTUATION = ".,;:!?)'"


class Mention(NamedTuple):
    name: str
    end: int


def find_mentions(text: str) -> list[Mention]:
    return [Mention(match[1] or match[2], match.end()) for match in _MENTION.finditer(text)]


def locate(name: str) -> Path | None:
    """The file that a mention names. One that names none, such as @property, is only text."""
    for candidate in name, name.rstrip(_PUNCTUATION):
        if candidate and os.path.exists(path := expanded(candidate)):  # noqa: PTH110 - Path.exists may raise
            return path
    return None


def same_mentions(one: str, other: str) -> bool:
    """Whether two texts mention the same names, wherever their sentences end."""
    first, second = ([each.name.rstrip(_PUNCTUATION) for each in find_mentions(text)] for text in (one, other))
    return first == second


def names_file(name: str, file: str) -> bool:
    """Whether a mention names an attached file, which may have gone since."""
    return expanded(file) in (expanded(name), expanded(name.rstrip(_PUNCTUATION)))


def expanded(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises for an unknown user
