"""The working folder as one tool call may see it. An error's cause says what to do, as the model gets no hint."""

import math
import os
import threading
import time
from concurrent.futures import wait
from pathlib import Path

from localchat.config import folder
from localchat.documents.read import Document, read_file
from localchat.documents.tree import FolderTree, folded, is_folder, name_of
from localchat.text import printable
from localchat.threads import start_thread
from localchat.tools.base import ToolError

MAX_WALKED = 200_000
WALK_SECONDS = 3.0
_MAX_NAMESAKES = 3
_MAX_QUOTED_CHARS = 200
_POLL_SECONDS = 0.05


class WorkingFolder:
    """Its paths are those of a FolderTree."""

    def __init__(self, root: Path, cancelled: threading.Event) -> None:
        own = folder("config"), folder("data"), folder("cache"), folder("state")  # they hold chats and keys
        self.tree = FolderTree(root, {os.path.realpath(path) for path in own})
        self._root, self._cancelled = root, cancelled

    def check_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise ToolError("The call was cancelled.")

    def locate(self, written: str) -> str:
        """The visible file or folder that a model means. Nothing outside is looked at, so no error can tell of it."""
        path = self._from_root(written)
        try:
            # A model may write /notes.txt for notes.txt, as it writes / for the top folder.
            found = self.tree.find(path.parts[1:] if path.anchor else path.parts)
            if found is not None:
                if is_folder(found):
                    self.tree.scan(found)  # a walk would take one that cannot be opened for empty
                return found
        except OSError as error:
            raise ToolError(f"Cannot open {quoted(written)}: {error.strerror}. Try another path.") from None
        if path.anchor or path.parts[0] == "..":
            raise ToolError(f"{quoted(written)} is outside the working folder. Use a path that list_files gives.")
        namesakes = [other for other in self.walk("")[0] if folded(name_of(other)) == folded(path.name)]
        advice = "Hidden and ignored files are left out. Use a path that list_files or search_files gives."
        if namesakes:
            advice = f"Try {' or '.join(map(quoted, namesakes[:_MAX_NAMESAKES]))}."
        raise ToolError(f"There is no {quoted(written)} in the working folder. {advice}")

    def walk(self, top: str) -> tuple[list[str], bool]:
        """The paths under `top`, shallow ones first, and whether those are all."""
        paths: list[str] = []
        deadline = time.monotonic() + WALK_SECONDS
        for path in self.tree.walk(top):
            self.check_cancelled()
            if len(paths) == MAX_WALKED or time.monotonic() > deadline:
                return paths, False
            paths.append(path)
        return paths, True

    def read(self, path: str, deadline: float = math.inf) -> Document:
        """Raises UnreadableError or OSError, which is a TimeoutError at the deadline."""
        reading = start_thread(read_file, self.tree.root / path, shown(path), markup=False)
        while not wait([reading], _POLL_SECONDS).done:  # a large PDF takes minutes
            self.check_cancelled()
            if time.monotonic() > deadline:
                raise TimeoutError
        return reading.result()

    def _from_root(self, written: str) -> Path:
        """Relative to the root if it is inside. Worked out from the text alone."""
        if written == "~" or written.startswith(("~/", f"~{os.sep}")):
            written = os.path.expanduser(written)  # noqa: PTH111 (Path's raises)
        path = Path(os.path.normpath(written))
        for root in self.tree.root, self._root:
            if path.is_relative_to(root):
                return path.relative_to(root)
        return path


def shown(path: str) -> str:
    return printable(path).replace("\n", " ")


def quoted(text: str) -> str:
    return f'"{shown(text[:_MAX_QUOTED_CHARS])}{"…" * (len(text) > _MAX_QUOTED_CHARS)}"'
