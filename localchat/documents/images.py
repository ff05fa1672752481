"""Pictures as people save them, to the one form that models and remote engines are given."""

import hashlib
import threading
from collections.abc import Sequence

from msgspec import structs

from localchat.documents.errors import UnreadableError, reading, too_large
from localchat.documents.formats import is_image
from localchat.errors import InputError
from localchat.messages import MAX_IMAGES, MAX_INPUT_BYTES, Image

MAX_IMAGE_BYTES = MAX_INPUT_BYTES * 3 // 4  # of one request's images, to which base64 adds a third
_DECODER = "localchat.documents.pixels:decode_image"
_CACHE_BYTES, _CACHE_ENTRIES = 64 * 2**20, 1024

Decoded = tuple[Image, list[str]]  # and notes on what was left out

# API clients send every image again with each turn. By the hash of the input, the least recently used first.
_cache: dict[bytes, Decoded] = {}
_cache_lock = threading.Lock()
_decoders = threading.Semaphore(4)  # each is a process, which may take all the memory that the guard allows


def read_image(data: bytes, name: str = "") -> Image:
    """Raises an InputError that names it. Reading the result's data again gives the same image."""
    with reading(name or "the image"):
        return decoded(data, name)[0]


def decoded(data: bytes, name: str) -> Decoded:
    """Raises UnreadableError."""
    from localchat.documents.guard import parse_guarded

    if len(data) > MAX_INPUT_BYTES:
        raise too_large()
    if not is_image(data):
        raise UnreadableError("it is not a JPEG, PNG, WebP, HEIC, GIF, AVIF, BMP or TIFF image", "Save it as one.")
    key = hashlib.sha256(data).digest()
    if (found := _cache.get(key)) is None:
        with _decoders:
            found = parse_guarded(_DECODER, data)
    _remember(key, found)
    return structs.replace(found[0], name=name), found[1]


def check_limits(images: Sequence[Image]) -> None:
    """Of the images of one message."""
    if len(images) > MAX_IMAGES:
        raise InputError(f"That is more than the limit of {MAX_IMAGES} images in one message.", "Attach fewer.")
    if sum(len(image.data) for image in images) > MAX_IMAGE_BYTES:
        raise InputError(f"Together, these images are over the limit of {MAX_IMAGE_BYTES >> 20} MiB.", "Attach fewer.")


def _remember(key: bytes, found: Decoded) -> None:
    with _cache_lock:
        _cache.pop(key, None)
        _cache[key] = found
        size = sum(len(image.data) for image, _ in _cache.values())
        while size > _CACHE_BYTES or len(_cache) > _CACHE_ENTRIES:
            size -= len(_cache.pop(next(iter(_cache)))[0].data)
