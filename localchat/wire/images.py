"""Images in content parts: where each format puts one, and `data:` URLs, read and written."""

import base64
import binascii
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from localchat.documents.formats import is_image
from localchat.documents.images import read_image
from localchat.errors import InputError, UsageError
from localchat.messages import MAX_INPUT_BYTES, Image

IMAGE_PARTS = ("image_url", "input_image", "image")  # of Chat Completions, Responses and Anthropic
SEND_BYTES = "Send the image itself in base64: as a URL like `data:image/png;base64,...`, or Anthropic's base64 source."
# Of one request, once read: a small file may grow a lot. With its text, this still fits a line to the service.
MAX_READ_BYTES = 3 * MAX_INPUT_BYTES

_MAX_HEADER = 1000  # characters before a data: URL's comma
_SNIFFED = 256  # characters of base64, which hold the signature of any format
_STANDARD_ALPHABET = bytes.maketrans(b"-_", b"+/")
_PERCENT_ESCAPES = {
    form % ord(sign): sign for sign in (b"+", b"/", b"=", b"\r", b"\n") for form in (b"%%%02X", b"%%%02x")
}


class UnreadImage(Image, frozen=True, kw_only=True):
    """Holds an image's place in a message until it is read, which is slow and so comes after every other check."""

    url: str


def url_in(image_url: Any, source: Any) -> str:
    """From those fields of an image part. Empty if it has none, as one that gives a `file_id`."""
    if isinstance(source, dict):
        data = source.get("data")
        if isinstance(data, str):
            return as_data_url(data)
        image_url = source
    url = image_url.get("url") if isinstance(image_url, dict) else image_url
    return url.strip() if isinstance(url, str) else ""


def is_data_url(url: str) -> bool:
    return url[:5].lower() == "data:"


def as_data_url(data: str) -> str:
    """For a field that is meant to hold bare base64, and at times holds the URL."""
    return data if is_data_url(data) else f"data:;base64,{data}"


def with_data_scheme(text: str) -> str:
    """An image in bare base64 becomes a `data:` URL. Any other text stays as it is."""
    with suppress(ValueError):
        if is_image(_from_base64("".join(text[: 2 * _SNIFFED].split())[:_SNIFFED])):
            return f"data:;base64,{text}"
    return text


def image_name(index: int) -> str:
    return f"image {index + 1}"


def require_data_urls(urls: Iterable[str]) -> None:
    for index, url in enumerate(urls):
        if not is_data_url(url):
            raise UsageError(
                f"The API server opens no path and fetches no URL, and {image_name(index)} is not a `data:` URL.",
                SEND_BYTES,
            )


def read_data_url(url: str, name: str = "") -> Image:
    """Blocks. The media type is ignored: clients often give a wrong one, and the bytes tell. Raises InputError."""
    comma = url.find(",", 0, _MAX_HEADER)
    try:
        data = _from_base64(url[comma + 1 :]) if comma > 0 else b""
    except ValueError:
        raise InputError(f"Cannot read {name}: its data is not valid base64.", SEND_BYTES) from None
    if not data:
        raise InputError(f"Cannot read {name}: it has no data.", SEND_BYTES)
    return read_image(data, name)


def check_image_bytes(images: Iterable[Image]) -> None:
    if sum(len(image.data) for image in images) > MAX_READ_BYTES:
        raise InputError(
            f"The images take more than {MAX_READ_BYTES >> 20} MiB as PNG or JPEG.", "Send fewer, or smaller ones."
        )


def write_data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"


def _from_base64(text: str) -> bytes:
    """With or without line breaks, padding and percent escapes, in either alphabet."""
    data = text.encode("ascii")
    for escape, sign in _PERCENT_ESCAPES.items() if b"%" in data else ():
        data = data.replace(escape, sign)
    data = data.translate(_STANDARD_ALPHABET, b" \t\r\n").rstrip(b"=")
    return binascii.a2b_base64(data + b"=" * (-len(data) % 4), strict_mode=True)
