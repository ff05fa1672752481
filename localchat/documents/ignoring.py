"""Ignore files, all in the syntax of .gitignore."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from localchat.documents.decoding import decode
from localchat.documents.errors import UnreadableError

IGNORE_FILES = (".gitignore", ".ignore", ".localchatignore")  # a later one overrules an earlier
_MAX_BYTES = 2**20
_WILDCARDS = re.compile(r"\[.*\]|\\.|[*?/!\s\[\]]")


class IgnoreFile:
    def __init__(self, folder: Path, lines: Iterable[str], ignores_case: bool = False) -> None:
        from pathspec import GitIgnoreSpec

        self._ignores_case = ignores_case
        lines = map(str.lower, lines) if ignores_case else lines
        patterns = [line for line in lines if line.strip() and not line.startswith("#") and _is_pattern(line)]
        self._start, self._spec = len(os.path.join(folder, "")), GitIgnoreSpec.from_lines(patterns)  # noqa: PTH118
        # A path matches a pattern only if it has the pattern's longest literal part, which is much quicker to test.
        self._literals = re.compile("|".join(re.escape(max(_WILDCARDS.split(line), key=len)) for line in patterns))

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """Whether it ignores a path below its folder. None if it has no word on that."""
        relative = path[self._start :].lower() if self._ignores_case else path[self._start :]
        if not self._literals.search(relative):
            return None
        return self._spec.check_file(relative + "/" * is_folder).include


Rules = list[IgnoreFile]  # the outermost first


def is_ignored(path: str, is_folder: bool, rules: Rules) -> bool:
    for file in reversed(rules):
        if (verdict := file.verdict(path, is_folder)) is not None:
            return verdict
    return False


def rules_in(folder: Path, names: Iterable[str] = IGNORE_FILES) -> Rules:
    rules = []
    for name in names:
        with suppress(OSError, UnreadableError):
            if (path := folder / name).is_file():
                with path.open("rb") as file:
                    lines = decode(file.read(_MAX_BYTES)).split("\n")
                # As in git, patterns ignore case on a disk that does.
                rules.append(IgnoreFile(folder, lines, ignores_case=(folder / name.upper()).exists()))
    return rules


def inherited_rules(root: Path) -> Rules:
    """Those of the repository around `root`, unless they ignore `root` itself: it was asked for by name."""
    chain = [root, *root.parents]
    top = next((index for index, folder in enumerate(chain) if os.path.lexists(folder / ".git")), None)
    if top is None:
        return []
    rules = rules_in(chain[top], [".git/info/exclude"])
    for folder in chain[top:0:-1]:
        rules += rules_in(folder)
    return [] if top and is_ignored(str(root), True, rules) else rules


def _is_pattern(line: str) -> bool:
    """Git passes over a malformed line, such as a Windows path that ends in a backslash."""
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True
