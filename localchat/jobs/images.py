"""The images of a job's rows: which columns hold them, and reading them from `data:` URLs and files."""

import os
import re
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from localchat.documents.errors import UnreadableError, reading, too_large
from localchat.documents.images import read_image
from localchat.errors import InputError
from localchat.jobs.rows import Json
from localchat.messages import MAX_INPUT_BYTES, Image
from localchat.wire.images import (
    as_data_url,
    check_image_bytes,
    image_name,
    is_data_url,
    read_data_url,
    with_data_scheme,
)

_COLUMNS = ("image", "images")
_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_SUFFIX = re.compile(r"\.(jpe?g|png|webp|hei[cf]|gif|avif|bmp|tiff?)", re.IGNORECASE)
_MAX_PATH = 4096


class ImageColumn(NamedTuple):
    sources: list[str]  # paths, and `data:` and `file:` URLs
    has_urls: bool  # of other kinds, which are ignored
    has_others: bool  # values that name no image, as a container's `image` does, which are ignored too


def image_columns(fields: Json) -> list[str]:
    """Those of a row that are named as if they held images."""
    return [name for name in _COLUMNS if fields.get(name)]


def images_in(column: object, folder: Path) -> ImageColumn:
    """Nulls are skipped, as pandas pads lists with them. One value that names an image makes paths of the others."""
    values = [_source(value) for value in (column if isinstance(column, list) else [column]) if value]
    texts = [value for value in values if value]
    local = [text for text in texts if not _URL.match(text) or text.lower().startswith("file:")]
    sources = local if any(_names_image(source, folder) for source in local) else []
    return ImageColumn(sources, len(local) < len(texts), len(sources) < len(local) or len(texts) < len(values))


def read_row_images(sources: Iterable[str], folder: Path) -> list[Image]:
    """A relative path starts from `folder`."""
    images: list[Image] = []
    for index, source in enumerate(sources):
        name = image_name(index)
        images.append(read_data_url(source, name) if is_data_url(source) else _read_file(_path(source, name, folder)))
        check_image_bytes(images)
    return images


def blank_image() -> Image:
    """Large enough for any model's encoder."""
    from PIL.Image import new  # slow to import

    new("RGB", (64, 64), "white").save(file := BytesIO(), "PNG")
    return read_image(file.getvalue())


def _source(value: object) -> str:
    """Empty if it has none. In an object of Hugging Face datasets, a `path` beside `bytes` is only a name."""
    if isinstance(value, dict):
        if data := value.get("bytes"):
            return as_data_url(str(data))
        value = value.get("path") or value.get("url") or value.get("src")
    return with_data_scheme(value) if isinstance(value, str) else ""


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
        raise InputError(f"Its {name} is not a path.", "Give an image's path, or the image in base64.")
    return folder / os.path.expanduser(source)  # noqa: PTH111 (Path's raises)


def _read_file(path: Path) -> Image:
    with reading(str(path)):
        if path.stat().st_size > MAX_INPUT_BYTES:
            raise too_large()
        if not path.is_file():  # a pipe would hold its row up for ever
            raise UnreadableError("it is not a file", "Name an image file.")
        return read_image(path.read_bytes(), str(path))
