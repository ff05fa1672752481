"""Finds plain text in the names and lines of the working folder's files."""

import time
from bisect import bisect_left

from localchat.documents.errors import UnreadableError
from localchat.documents.tree import folded, is_folder, name_of
from localchat.text import plural, printable
from localchat.tools.working_folder import WorkingFolder, quoted, shown

MAX_NAMES = 20
MAX_LINES = 50
MAX_LINES_PER_FILE = 10
MAX_FILE_BYTES = 16 * 2**20
SEARCH_SECONDS = 10.0
_EXCERPT_CHARS = 200
_NAMED_SKIPS = 3


class FileSearch:
    """One search. A file that is named is searched whatever its size, and however long that takes."""

    def __init__(self, folder: WorkingFolder, query: str) -> None:
        self._folder, self._query, self._wanted = folder, query, folded(query)
        self._names: list[str] = []
        self._lines: list[str] = []
        self._notes: list[str] = []  # what was left out

    def in_file(self, path: str, text: str) -> str:
        self._match_names([path])
        if left_out := self._match_lines(path, text, MAX_LINES):
            self._notes.append(f"{plural(left_out, 'more matching line')} left out. Use a longer query.")
        return self._result()

    def in_folder(self, top: str) -> str:
        deadline = time.monotonic() + SEARCH_SECONDS
        paths, is_whole = self._folder.walk(top)
        self._match_names(paths)
        self._match_files([path for path in paths if not is_folder(path)], deadline)
        if not is_whole:
            self._notes.append("The folder is too large, so its deeper files were left out. Give a subfolder as path.")
        return self._result()

    def _match_names(self, paths: list[str]) -> None:
        whole_path = "/" in self._wanted
        found = [path for path in paths if self._wanted in folded(path if whole_path else name_of(path))]
        self._names = [f"{shown(path)}: (the name matches)" for path in found[:MAX_NAMES]]
        if left_out := len(found[MAX_NAMES:]):
            self._notes.append(f"{plural(left_out, 'more matching name')} left out. Use a longer query, or a path.")

    def _match_files(self, files: list[str], deadline: float) -> None:
        skipped: list[str] = []
        left_out = searched = 0
        for path in files:
            self._folder.check_cancelled()
            if len(self._lines) == MAX_LINES or time.monotonic() > deadline:
                break
            try:
                if (self._folder.tree.root / path).stat().st_size > MAX_FILE_BYTES:
                    skipped.append(path)
                else:
                    room = min(MAX_LINES_PER_FILE, MAX_LINES - len(self._lines))
                    left_out += self._match_lines(path, self._folder.read(path, deadline).text, room)
            except (UnreadableError, OSError):
                skipped.append(path)
            searched += 1
        if left_out:
            self._notes.append(f"{plural(left_out, 'more matching line')} in these files left out. Give one as path.")
        if skipped:
            names = ", ".join(map(shown, skipped[:_NAMED_SKIPS])) + ", ..." * (len(skipped) > _NAMED_SKIPS)
            self._notes.append(f"Skipped {plural(len(skipped), 'large or unreadable file')}: {names}")
        if searched < len(files):
            advice = "Use a longer query, or a path." if len(self._lines) == MAX_LINES else "Give a smaller path."
            self._notes.append(f"Stopped after the text of {searched:,} of {plural(len(files), 'file')}. {advice}")

    def _match_lines(self, path: str, text: str, room: int) -> int:
        """Returns how many matching lines there was no room for."""
        if self._wanted not in (haystack := folded(text)):
            return 0
        found = [index for index, line in enumerate(haystack.split("\n")) if self._wanted in line]
        lines = text.split("\n")
        self._lines += [f"{shown(path)}:{index + 1}: {self._excerpt(lines[index])}" for index in found[:room]]
        return len(found[room:])

    def _excerpt(self, line: str) -> str:
        line, start = line.strip(), 0
        if len(line) > _EXCERPT_CHARS:
            start = (haystack := folded(line)).find(self._wanted)
            if len(haystack) != len(line):  # as when ß became ss
                start = bisect_left(range(len(line)), start, key=lambda end: len(folded(line[:end])))
            start = max(0, start - _EXCERPT_CHARS // 3)
        end = start + _EXCERPT_CHARS
        return "…" * bool(start) + printable(line[start:end]) + "…" * (end < len(line))

    def _result(self) -> str:
        nothing = f"No match for {quoted(self._query)}. The query is exact text with no wildcards: try one word."
        return "\n".join([*(self._names + self._lines or [nothing]), *(f"[{note}]" for note in self._notes)])
