"""Paths in the prompt: writing, completing and dropping them in. Those that look at the disk block."""

import os
import re
from itertools import islice
from urllib.parse import urlsplit

from localchat.session.mentions import expanded
from localchat.text import printable
from localchat.tui.desktop import shell_words

_UNFINISHED = re.compile(r'(?<![^\s(])@(?:"([^"\n]*)|([^\s"]*))\Z')
_MAX_PATH_CHARS = 4096
_MAX_LISTED = 20_000


def mention(path: str, finished: bool = True) -> str:
    if not re.search(r"\s", path):
        return f"@{path}"
    return f'@"{path}"' if finished else f'@"{path}'


def unfinished_mention(before_cursor: str) -> tuple[int, str] | None:
    """Where the mention that is being typed starts, and its path so far."""
    match = _UNFINISHED.search(before_cursor, max(0, len(before_cursor) - _MAX_PATH_CHARS))
    return (match.start(), match[1] or match[2] or "") if match else None


def complete_path(typed: str) -> list[str]:
    """Paths that `typed` may be the start of, best first. Folders end in a slash."""
    stem = os.path.basename(typed)  # noqa: PTH119 - Path drops the trailing slash
    parent, wanted = typed.removesuffix(stem), stem.casefold()
    try:
        with os.scandir(expanded(parent)) as entries:
            names = [
                entry.name + "/" * entry.is_dir()
                for entry in islice(entries, _MAX_LISTED)
                if wanted in entry.name.casefold() and (stem.startswith(".") or not entry.name.startswith("."))
            ]
    except (OSError, ValueError):
        return []
    names.sort(key=lambda name: (not name.casefold().startswith(wanted), name.casefold()))
    return [parent + name for name in names if printable(name) == name and not re.search('["\n]', name)]


def dropped_paths(pasted: str) -> list[str]:
    """The files of a paste that holds nothing else, as terminals write those dragged onto them."""
    pasted = pasted.strip()
    if len(pasted) > _MAX_PATH_CHARS:
        return []
    try:
        words = shell_words(pasted)
    except ValueError:
        words = []
    for reading in [pasted], pasted.splitlines(), words:
        paths = [_from_url(word) for word in reading]
        if paths and all(_is_dropped(path) for path in paths):
            return paths
    return []


def typed_path(argument: str) -> str:
    """The path after a command, which may be in quotes or have been dragged in."""
    dropped = dropped_paths(argument)
    return dropped[0] if len(dropped) == 1 else argument.strip("\"'")


def _is_dropped(path: str) -> bool:
    place = expanded(path)
    return place.is_absolute() and len(place.parts) > 1 and '"' not in path and os.path.exists(place)  # noqa: PTH110


def _from_url(word: str) -> str:
    if not word.startswith("file:///"):
        return word
    from urllib.request import url2pathname

    return url2pathname(urlsplit(word).path)
