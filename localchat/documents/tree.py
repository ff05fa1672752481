"""The visible files under a folder, found one at a time, so that a caller can stop in a tree of any size."""

import os
import stat
import unicodedata
from collections import deque
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from localchat.documents.ignoring import IGNORE_FILES, Rules, inherited_rules, is_ignored, rules_in
from localchat.text import well_formed


class FolderScan(NamedTuple):
    entries: dict[str, os.DirEntry[str]]  # all of them, by name
    rules: Rules  # those that apply to them


class FolderTree:
    """Paths are relative to the root, with `/` between names and after a folder's. The root's own is "".

    Visible are regular files and folders that are neither hidden nor ignored, and links to such files. Each folder is
    read once, so a tree is for one job. The folders in `left_out`, by their real paths, count as hidden.
    """

    def __init__(self, root: Path, left_out: Container[str] = ()) -> None:
        self.root = Path(os.path.realpath(root))
        self._left_out = left_out
        self._scans: dict[str, FolderScan] = {}

    def scan(self, folder: str) -> FolderScan:
        """Raises OSError if the folder cannot be opened."""
        if folder not in self._scans:
            path = self.root / folder
            with os.scandir(path) as found:
                entries = {entry.name: entry for entry in found}
            above = self.scan(folder.removesuffix(name_of(folder) + "/")).rules if folder else inherited_rules(path)
            own = rules_in(path, [name for name in IGNORE_FILES if name in entries])
            self._scans[folder] = FolderScan(entries, above + own)
        return self._scans[folder]

    def walk(self, top: str = "") -> Iterator[str]:
        """Breadth first, and by name within a folder. A folder that cannot be opened seems empty."""
        pending = deque([top])
        while pending:
            folder = pending.popleft()
            with suppress(OSError):
                entries, rules = self.scan(folder)
                for name in sorted(entries):
                    if path := self._visible(folder, entries[name], rules):
                        if path.endswith("/"):
                            pending.append(path)
                        yield path

    def find(self, names: Iterable[str], follow_links: bool = True) -> str | None:
        """The visible path that has these names, in any case.

        Each name is looked up in its folder's entries and never given to the system, which may know a file by other
        spellings than the one that is hidden or ignored.
        """
        path: str | None = ""
        for name in names:
            if path is None or not is_folder(path):
                return None
            entries, rules = self.scan(path)
            entry = entries.get(name) or _in_any_case(name, entries)
            if entry is None or (entry.is_symlink() and not follow_links):
                return None
            path = self._visible(path, entry, rules)
        return path

    def _visible(self, folder: str, entry: os.DirEntry[str], rules: Rules) -> str | None:
        with suppress(OSError):
            is_dir = entry.is_dir(follow_symlinks=False)
            if entry.name.startswith(".") or is_ignored(entry.path, is_dir, rules):
                return None
            if is_dir:
                is_junction = os.name == "nt" and os.path.realpath(entry.path) != entry.path
                if not is_junction and entry.path not in self._left_out and not _is_marked_hidden(entry):
                    return f"{folder}{entry.name}/"
            elif entry.is_file(follow_symlinks=False) or self._links_to_visible_file(entry):
                return folder + entry.name
        return None

    def _links_to_visible_file(self, entry: os.DirEntry[str]) -> bool:
        target = Path(os.path.realpath(entry.path))
        if not (target.is_relative_to(self.root) and target.is_file()):
            return False
        return self.find(target.relative_to(self.root).parts, follow_links=False) is not None


def is_folder(path: str) -> bool:
    return not path or path.endswith("/")


def name_of(path: str) -> str:
    return path.removesuffix("/").rpartition("/")[2]


def depth_of(path: str) -> int:
    return path.count("/", 0, -1)


def folded(text: str) -> str:
    """The same for texts that differ only in case or in form: a composed accent, a ligature, a no-break space."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", well_formed(text)).casefold()


def _in_any_case(name: str, entries: dict[str, os.DirEntry[str]]) -> os.DirEntry[str] | None:
    wanted = folded(name)
    return next((entry for entry in entries.values() if folded(entry.name) == wanted), None)


def _is_marked_hidden(folder: os.DirEntry[str]) -> bool:
    """As Library is in a home folder on macOS, and AppData on Windows."""
    status = folder.stat(follow_symlinks=False)
    flags, attributes = getattr(status, "st_flags", 0), getattr(status, "st_file_attributes", 0)
    return bool(flags & stat.UF_HIDDEN or attributes & stat.FILE_ATTRIBUTE_HIDDEN)
