"""Guesses the encoding of text that is not Unicode."""

import re
from itertools import islice

_SAMPLE_LINES = 200
# What Windows, macOS and Unix really saved. Each rare encoding added here is one more wrong guess on a short text.
_CANDIDATES = [
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874", "koi8_r", "cp866"),
    *("mac_roman", "iso8859_2", "cp932", "euc_jp", "gb18030", "big5", "cp949", "utf_16_le", "utf_16_be"),
]
_WESTERN_SIGNS = "€‚„…‘’“”•–—™\xa0¡¢£§©«®°±²³´µ·º»¼½¾¿×÷ª"
_WESTERN_ALPHABETS = (
    "àâæçéèêëîïôœùûüÿ", "äöüßé", "áéíñóúü", "áàâãçéêíóôõú", "àèéìíòóù", "åäöæøé", "áðéíóúýþæö", "àçèéíïòóúü",
)  # fmt: skip


def legacy_encoding(data: bytes) -> str | None:
    # Only the stretches with other bytes than ASCII tell encodings apart, and they may be far into a log.
    starts = re.finditer(rb"[\x80-\xff][^\n]{0,400}", data)
    sample = b"\n".join(_with_leading_text(data, found) for found in islice(starts, _SAMPLE_LINES))
    if _reads_as_western(sample):
        return "cp1252"
    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=_CANDIDATES, preemptive_behaviour=False).best()
    return best.encoding if best else "cp1252"


def _with_leading_text(data: bytes, found: re.Match[bytes]) -> bytes:
    lead = re.split(rb"[\n\x80-\xff]", data[max(0, found.start() - 80) : found.start()])[-1]
    rest = found[0]
    if len(rest) > 400:  # cut short, perhaps inside a character
        rest = re.sub(rb"(?<=[\0-\x2f])[^\0-\x2f]*$", b"", rest)
    return lead + rest


def _reads_as_western(sample: bytes) -> bool:
    """Detectors often misjudge cp1252, the likeliest of all, when few characters are outside ASCII."""
    text = sample.decode("cp1252", "replace")
    letters = {character.lower() for character in text if not character.isascii() and character not in _WESTERN_SIGNS}
    if re.search(r"[^\0-\x7f]{4}|[a-z][¡¢£§©±³µ¼½¾¿][a-z]", text):
        return False
    return letters <= set("".join(_WESTERN_ALPHABETS))
