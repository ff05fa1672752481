"""The images of a job's rows: which columns hold them, and reading them from `data:` URLs and files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from localchat.documents.errors import UnreadableError, reading, too_large
from localchat.documents.images import read_image
from localchat.errors import InputError
from localchat.jobs.rows import Json
from localchat.messages import MAX_INPUT_BYTES, Image
from localchat.wire.images import check_image_bytes, image_name, is_data_url, read_data_url

_COLUMNS = ("image", "images")
_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_SUFFIX = re.compile(r"\.(jpe?g|png|webp|hei[cf]|gif|avif|bmp|tiff?)", re.IGNORECASE)
_MAX_PATH = 4096


def image_columns(fields: Json) -> list[str]:
    """Those of a row that are named as if they held images."""
    return [name for name in _COLUMNS if fields.get(name)]


def images_in(column: object, folder: Path) -> list[str]:
    """A column's paths and URLs. Empty where it holds something else, as a container's `image` does."""
    values = column if isinstance(column, list) else [column]
    sources = [value for value in values if isinstance(value, str)]
    is_images = len(sources) == len(values) and any(_names_image(source, folder) for source in sources)
    return sources if is_images else []


def read_row_images(sources: Iterable[str], folder: Path) -> list[Image]:
    """A relative path starts from `folder`."""
    images: list[Image] = []
    for index, source in enumerate(sources):
        name = image_name(index)
        images.append(read_data_url(source, name) if is_data_url(source) else _read_file(_path(source, name, folder)))
        check_image_bytes(images)
    return images


def _names_image(source: str, folder: Path) -> bool:
    if is_data_url(source) or _URL.match(source) or _SUFFIX.fullmatch(source[source.rfind(".") :]):
        return True
    return os.path.isfile(folder / source)  # noqa: PTH113 (Path's raises for a name that is too long)


def _path(source: str, name: str, folder: Path) -> Path:
    if source.lower().startswith(("file:///", "file://localhost/")):
        from urllib.request import url2pathname  # slow to import

        source = url2pathname(urlsplit(source).path)
    if _URL.match(source):
        raise InputError(f"Its {name} is a URL, and batch fetches none.", "Download it, and give its path.")
    if len(source) > _MAX_PATH or "\0" in source:
        raise InputError(f"Its {name} is not a path.", "Put `data:image/png;base64,` before an image in base64.")
    return folder / os.path.expanduser(source)  # noqa: PTH111 (Path's raises)


def _read_file(path: Path) -> Image:
    with reading(str(path)):
        if path.stat().st_size > MAX_INPUT_BYTES:
            raise too_large()
        if not path.is_file():  # a pipe would hold its row up for ever
            raise UnreadableError("it is not a file", "Name an image file.")
        return read_image(path.read_bytes(), str(path))
