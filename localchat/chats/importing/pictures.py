"""The pictures that lie beside the JSON of a ChatGPT export. Each one's file name starts with its id."""

import re
from collections.abc import Callable
from contextlib import suppress

from localchat.chats.export import MAX_IMPORT_BYTES
from localchat.chats.importing.report import ImportReport
from localchat.documents.errors import UnreadableError
from localchat.documents.images import read_image
from localchat.errors import InputError
from localchat.messages import Image

_FILE_ID = re.compile(r"file[-_][A-Za-z0-9]+")


class Pictures:
    def __init__(self, report: ImportReport) -> None:
        self._report = report
        self._files: dict[str, tuple[str, Callable[[], bytes]]] = {}
        self._kept: dict[str, int] = {}  # the size of each, by digest: they are all held until the chats are saved

    def offer(self, file_name: str, read: Callable[[], bytes]) -> None:
        if found := _FILE_ID.match(file_name):
            self._files.setdefault(found[0], (file_name, read))

    def image(self, file_id: str, name: str) -> Image | None:
        """None if it is missing or damaged, or the import limit has been reached."""
        if file_id not in self._files or sum(self._kept.values()) >= MAX_IMPORT_BYTES:
            return None
        file_name, read = self._files[file_id]
        with suppress(InputError, UnreadableError):
            image = read_image(read(), name)
            self._kept[image.digest] = len(image.data)
            self._report.used_files.add(file_name)
            return image
        return None
