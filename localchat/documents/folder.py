"""Which files of a folder are read: not the hidden ones, the ignored ones, or links that lead out of it."""

import os
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from localchat.documents.errors import UnreadableError
from localchat.documents.ignoring import IGNORE_FILES, inherited_rules, is_ignored, rules_in

MAX_FILES = 10_000


class FolderListing(NamedTuple):
    """In strings, as a Path for each file would take most of the time."""

    files: list[str]
    unreadable: list[str]  # folders that could not be opened


def files_in(root: Path) -> tuple[list[Path], list[Path]]:
    """The files under `root`, in order, and the folders that could not be opened. Both are relative to it."""
    root = root.resolve()
    files, unreadable = ([Path(path).relative_to(root) for path in paths] for paths in walk(root, MAX_FILES))
    return sorted(files), unreadable


def walk(root: Path, limit: int, left_out: Container[str] = ()) -> FolderListing:
    """`root` is absolute, and may be a link. The folders in `left_out`, by their real paths, are not entered."""
    real_root = root.resolve()
    found, pending = FolderListing([], []), [(root, real_root, inherited_rules(root))]
    while pending:
        folder, real_folder, rules = pending.pop()
        try:
            entries = list(os.scandir(folder))
        except OSError:
            if folder == root:
                raise
            found.unreadable.append(str(folder))
            continue
        names = {entry.name for entry in entries}
        rules = [*rules, *rules_in(folder, [name for name in IGNORE_FILES if name in names])]
        for entry in entries:
            path, is_folder = entry.path, entry.is_dir(follow_symlinks=False)
            if entry.name.startswith(".") or is_ignored(path, is_folder, rules):
                continue
            if is_folder:
                real = real_folder / entry.name
                if real.resolve() == real and str(real) not in left_out:  # a junction on Windows passes for a folder
                    pending.append((Path(path), real, rules))
            elif entry.is_file(follow_symlinks=False) or _links_to_file_in(real_root, path):  # a pipe would never end
                found.files.append(path)
        if len(found.files) > limit:
            raise UnreadableError(f"it holds more than the limit of {limit:,} files", "Name a smaller folder.")
    return found


def _links_to_file_in(root: Path, path: str) -> bool:
    return Path(target := os.path.realpath(path)).is_relative_to(root) and os.path.isfile(target)  # noqa: PTH113
