"""What a folder holds, for completing paths. Reading it blocks, so it is bounded, and kept between keystrokes."""

import os
import time
from concurrent.futures import wait
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from localchat.documents.ignoring import is_ignored
from localchat.documents.tree import FolderTree, depth_of
from localchat.threads import start_thread

MAX_PATHS = 150_000
WALK_SECONDS = 6.0
WAIT_SECONDS = 2.0  # then the walk goes on in the background, for the next keystrokes
KEPT_SECONDS = 5.0  # after its last use


@dataclass
class PathListing:
    """Paths are relative to the folder. A folder's ends in a slash."""

    visible: list[str] = field(default_factory=list)  # directly in it, with links to anywhere
    hidden: list[str] = field(default_factory=list)  # directly in it, with the ignored ones
    below: list[str] = field(default_factory=list)  # in its subfolders, shallow ones first


_kept: dict[tuple[Path, Path, bool], tuple[PathListing, float]] = {}


def listing_of(folder: Path, deep: bool) -> PathListing:
    """Raises OSError or ValueError if it cannot be opened. For one thread at a time."""
    for stale in [key for key, (_, used) in _kept.items() if time.monotonic() - used > KEPT_SECONDS]:
        del _kept[stale]
    key = Path.cwd(), folder, deep
    listing = _kept[key][0] if key in _kept else _read(folder, deep)
    _kept[key] = listing, time.monotonic()
    return listing


def _read(folder: Path, deep: bool) -> PathListing:
    tree, listing = FolderTree(Path.cwd()), PathListing()
    top = None if folder.is_absolute() else tree.find(folder.parts)
    if top is None:  # it is outside, hidden or ignored, and could be the whole disk
        tree, top, deep = FolderTree(folder), "", False
    entries, rules = tree.scan(top)
    for name, entry in islice(entries.items(), MAX_PATHS):
        is_dir = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112 - a loop must not raise
        is_hidden = name.startswith(".") or is_ignored(entry.path, is_dir, rules)
        (listing.hidden if is_hidden else listing.visible).append(name + "/" * is_dir)
    if deep:
        wait([start_thread(_walk, tree, top, listing.below)], WAIT_SECONDS)
    return listing


def _walk(tree: FolderTree, top: str, found: list[str]) -> None:
    deadline = time.monotonic() + WALK_SECONDS
    for path in islice(tree.walk(top), MAX_PATHS):
        if time.monotonic() > deadline:
            return
        if depth_of(relative := path.removeprefix(top)):
            found.append(relative)
