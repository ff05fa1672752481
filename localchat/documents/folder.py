"""Which files of a folder are read: not the hidden ones, the ones that git ignores, or links that lead out of it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from localchat.documents.decoding import decode
from localchat.documents.errors import UnreadableError

MAX_FILES = 10_000
_MAX_RULE_BYTES = 2**20
Rules = list[tuple[Path, GitIgnoreSpec]]  # each with the folder that its patterns start from, outermost first


def files_in(root: Path) -> tuple[list[Path], list[Path]]:
    """The files under `root`, in order, and the folders that could not be opened. Both are relative to it."""
    root = root.resolve()
    files: list[Path] = []
    unreadable: list[Path] = []
    pending = [(root, _inherited(root))]
    while pending:
        folder, rules = pending.pop()
        rules = [*rules, *_rules(folder, ".gitignore")]
        try:
            entries = list(_entries(folder, rules, root))
        except OSError:
            if folder == root:
                raise
            unreadable.append(folder.relative_to(root))
            continue
        pending += [(path, rules) for path, is_folder in entries if is_folder]
        files += [path.relative_to(root) for path, is_folder in entries if not is_folder]
        if len(files) > MAX_FILES:
            raise UnreadableError(f"it holds more than the limit of {MAX_FILES:,} files", "Name a smaller folder.")
    return sorted(files), unreadable


def _entries(folder: Path, rules: Rules, root: Path) -> Iterator[tuple[Path, bool]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
            if entry.name.startswith(".") or _ignored(path, is_folder, rules):
                continue
            # A junction on Windows passes for a plain folder.
            target = Path(os.path.realpath(path)) if is_folder or entry.is_symlink() else path
            if is_folder and target == path:
                yield path, True
            elif target.is_relative_to(root) and target.is_file():  # a pipe or a device would never end
                yield path, False


def _ignored(path: Path, is_folder: bool, rules: Rules) -> bool:
    for base, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(base).as_posix() + "/" * is_folder).include
        if verdict is not None:
            return verdict
    return False


def _inherited(root: Path) -> Rules:
    """The rules of the repository around `root`, unless they ignore `root` itself: it was asked for by name."""
    chain = [root, *root.parents]
    top = next((index for index, folder in enumerate(chain) if os.path.lexists(folder / ".git")), None)
    if top is None:
        return []
    rules = _rules(chain[top], ".git/info/exclude")
    for folder in chain[top:0:-1]:
        rules += _rules(folder, ".gitignore")
    return [] if top and _ignored(root, True, rules) else rules


def _rules(folder: Path, name: str) -> Rules:
    with suppress(OSError, UnreadableError):
        if (path := folder / name).is_file():
            with path.open("rb") as file:
                lines = decode(file.read(_MAX_RULE_BYTES)).split("\n")
            return [(folder, GitIgnoreSpec.from_lines(filter(_is_pattern, lines)))]
    return []


def _is_pattern(line: str) -> bool:
    """Git passes over a malformed line, such as a Windows path that ends in a backslash."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True
