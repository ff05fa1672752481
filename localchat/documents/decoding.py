"""Bytes to text. chardet names the encoding, or finds that the bytes are binary."""

from localchat.documents.errors import UnreadableError

SAMPLE_BYTES = 2**16
_HEAD_BYTES = 1024  # where a byte order mark, a file signature or a declared charset is
# What Windows, macOS and Unix really saved. Each rare encoding added here is one more wrong guess on a short text.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp866", "koi8-r", "koi8-u", "mac-roman"),
    *("iso8859-2", "iso8859-5", "iso8859-7", "iso8859-9", "iso8859-15"),
    *("cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
# Added to chardet's scores, which are all near zero for a text with few accents. Most such texts are Western.
_PRIORS: dict[str | None, float] = {"cp1252": 0.02}
# Logs have bells, backspaces and escapes, exports have separators, and DOS files an end mark.
# chardet would count them as binary.
_BLANK_CONTROLS = bytes.maketrans(b"\a\b\x1b\x01\x1e\x1f\x1a", b" " * 7)
_ASCII = bytes(range(128))


def decode(data: bytes) -> str:
    """Text with \\n for line ends. Raises UnreadableError for what is not text."""
    text = data.decode(encoding_of(data), "replace")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\0", "").removesuffix("\x1a").lstrip("\ufeff")


def encoding_of(data: bytes) -> str:
    """A Python codec's name. Raises UnreadableError for what is not text."""
    import chardet

    guesses = chardet.detect_all(_sample(data), ignore_threshold=True, compat_names=False, include_encodings=_ENCODINGS)
    best = max(guesses, key=lambda guess: guess["confidence"] + _PRIORS.get(guess["encoding"], 0))
    if not best["encoding"]:
        raise UnreadableError("it is binary, not text", "Use a text, PDF, Office, PNG or JPEG file.")
    return best["encoding"]


def _sample(data: bytes) -> bytes:
    """The head, and the first stretch that is not ASCII, which may be far into a log."""
    start = 0 if data.isascii() else len(data) - len(data.lstrip(_ASCII))
    start = max(_HEAD_BYTES, start - start % 4 - 64)  # in step with UTF-16 and UTF-32
    sample = (data[:_HEAD_BYTES] + data[start : start + SAMPLE_BYTES]).translate(_BLANK_CONTROLS)
    # chardet rules UTF-8 out at the first bad byte, so a few of them among whole characters are left out.
    whole = sample.decode("utf-8", "ignore")
    broken = len(sample.decode("utf-8", "replace")) - len(whole)
    intact = len(whole) - len(whole.encode("ascii", "ignore"))
    return whole.encode() if 0 < 2 * broken <= intact + 1 else sample
