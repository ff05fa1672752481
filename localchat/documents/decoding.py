"""Bytes to text, in the encodings and line ends that people really have."""

import codecs
import re
from contextlib import suppress

from localchat.documents.errors import UnreadableError

SAMPLE_BYTES = 2**16
_BOMS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16's, which it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SIGNATURES = (
    ((b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a"), "an image", "Use the text in it instead."),
    ((b"\x1f\x8b", b"\xfd7zXZ", b"7z\xbc\xaf", b"\x28\xb5\x2f\xfd", b"Rar!\x1a"), "compressed", "Unpack it first."),
    ((b"\xd0\xcf\x11\xe0",), "an old or password-locked Office file", "Save it as .docx or text, with no password."),
)
# Text has tabs, line and page ends, and in logs bells, backspaces and escapes.
_CONTROLS = bytes([*range(7), *range(14, 26), *range(28, 32)])


def decode(data: bytes, declared: str | None = None) -> str:
    """Text with \\n for line ends. `declared` is the encoding that the file names, if it does."""
    text = data.decode(encoding_of(data, declared), "replace")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\0", "").removesuffix("\x1a").lstrip("\ufeff")


def encoding_of(data: bytes, declared: str | None = None) -> str:
    """Raises UnreadableError for what is not text."""
    for signatures, kind, hint in _SIGNATURES:
        if data.startswith(signatures):
            raise UnreadableError(f"it is {kind}", hint)
    encoding = next((name for mark, name in _BOMS if data.startswith(mark)), None) or _unmarked_utf16(data)
    sample = data[:SAMPLE_BYTES]
    if _is_binary(sample.decode(encoding, "replace").encode() if encoding else sample):
        raise _binary()
    if encoding:
        return encoding
    if _is_utf8(data):
        return "utf-8"
    if declared:
        with suppress(LookupError, ValueError):
            data.decode(declared)
            return declared
    from localchat.documents.legacy import legacy_encoding

    if encoding := legacy_encoding(data):
        return encoding
    raise _binary()


def _binary() -> UnreadableError:
    return UnreadableError("it is binary, not text", "Use a text, code, PDF, .docx or HTML file.")


def _is_binary(sample: bytes) -> bool:
    """A few stray controls, as in a log that was cut by a crash, do not make a file binary."""
    return len(sample) - len(sample.translate(None, _CONTROLS)) > max(len(sample) // 50, len(sample) >= 12)


def _unmarked_utf16(data: bytes) -> str | None:
    """Spaces, line ends and ASCII put zeros in every second byte."""
    sample = data[:SAMPLE_BYTES]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if len(data) % 2 or max(even, odd) <= max(4 * min(even, odd), len(sample) // 50, 1):
        return None
    encoding = "utf-16-le" if odd > even else "utf-16-be"
    return None if "\ufffd" in sample[:-4].decode(encoding, "replace")[:-1] else encoding


def _is_utf8(data: bytes) -> bool:
    """Allows for some damage, such as a character cut in two by `head -c`."""
    if data.isascii():
        return True
    text = data.decode("utf-8", "replace")
    broken = text.count("\ufffd") - data.count("\ufffd".encode())
    if not broken:
        return True
    whole = len(re.sub("[\0-\x7f\ufffd]+", "", text))
    return whole >= 2 * broken
