"""Paths in the prompt: writing, completing and dropping them in. Those that look at the disk block."""

import os
import re
from itertools import islice
from urllib.parse import urlsplit

from localchat.documents.tree import folded, name_of
from localchat.session.mentions import expanded, locate
from localchat.text import printable
from localchat.tui.desktop import shell_words
from localchat.tui.fuzzy import best_matches, is_file_name
from localchat.tui.listing import PathListing, listing_of

_UNFINISHED = re.compile(r'(?<![^\s(])@(?:"([^"\n]*)|([^\s"]*))\Z')
_MAX_PATH_CHARS = 4096
_MAX_COMPLETIONS = 50


def mention(path: str, finished: bool = True) -> str:
    if not re.search(r"\s", path):
        return f"@{path}"
    return f'@"{path}"' if finished else f'@"{path}'


def unfinished_mention(before_cursor: str) -> tuple[int, str] | None:
    """Where the mention that is being typed starts, and its path so far."""
    match = _UNFINISHED.search(before_cursor, max(0, len(before_cursor) - _MAX_PATH_CHARS))
    return (match.start(), match[1] or match[2] or "") if match else None


def complete_path(typed: str) -> list[str]:
    """Paths that `typed` may stand for, best first. Folders end in a slash."""
    stem = os.path.basename(typed)  # noqa: PTH119 - Path drops the trailing slash
    parent = typed.removesuffix(stem)
    if not os.path.isdir(expanded(parent)):  # noqa: PTH112 - Path.is_dir may raise
        parent, stem = "", typed  # as in ses/turn
    try:
        listing = listing_of(expanded(parent), deep=bool(stem))
    except (OSError, ValueError):
        return []
    names = _matches(stem, listing) if stem else sorted(listing.visible, key=folded)
    usable = (parent + name for name in names if printable(name) == name and not re.search('["\n]', name))
    return list(islice(usable, _MAX_COMPLETIONS))


def _matches(stem: str, listing: PathListing) -> list[str]:
    """A hidden or ignored name must be asked for: by its dot, in full, or by a start that no other name has."""
    wanted = folded(stem)
    hidden = [name for name in listing.hidden if folded(name).startswith(wanted)]
    if not stem.startswith(".") and any(
        folded(name_of(path)).startswith(wanted) for path in listing.visible + listing.below
    ):
        hidden = [name for name in hidden if folded(name_of(name)) == wanted]
    names = best_matches(stem, [*hidden, *listing.visible, *listing.below])
    return sorted(names, key=lambda name: name.removesuffix("/") != stem)


def is_plainly_meant(typed: str, path: str) -> bool:
    """Whether `typed` stands for this completion, rather than being a word such as @property, or another file."""
    if found := locate(typed):
        return typed.endswith("/") or found == expanded(path)
    is_started = folded(path).startswith(folded(typed)) and "/" not in path[len(typed) : -1]
    return is_started or is_file_name(typed.rpartition("/")[2], path)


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
    if not word.startswith(("file:///", "file://localhost/")):
        return word
    from urllib.request import url2pathname

    return url2pathname(urlsplit(word).path)
