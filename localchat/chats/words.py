"""Text as the search index sees it. Changing `indexed` needs a migration that fills the index again."""

import re
import unicodedata
from functools import cache

MAX_INDEXED_CHARS = 500_000  # so that saving a huge attachment does not hold up its answer
_MAX_QUERY_CHARS = 500
_SNIPPET_CHARS = 100
_LEAD_CHARS = 24
# Symbols, and scripts written without spaces: Thai, Lao, Tibetan, Myanmar, Khmer, kana, Han, Hangul. Each character
# is indexed as a word, so any run of them is found as a phrase.
_UNSPACED = (
    (0xA6, 0xB0), (0xE00, 0x109F), (0x1780, 0x17FF), (0x2100, 0x2BFF), (0x2E80, 0x9FFF), (0xAC00, 0xD7A3),
    (0xF900, 0xFAFF), (0xFE00, 0xFE0F), (0xFFFC, 0xFFFD), (0x1F000, 0x3FFFF),
)  # fmt: skip


class _Spacing(dict[int, str]):
    """A table for str.translate. A pattern of the same ranges would take longer to compile than a chat to save."""

    def __missing__(self, code: int) -> str:
        alone = any(first <= code <= last for first, last in _UNSPACED)
        self[code] = f" {chr(code)} " if alone else chr(code)
        return self[code]


_SPACING = _Spacing()


def indexed(text: str) -> str:
    if len(text) > MAX_INDEXED_CHARS:
        text = f"{text[: MAX_INDEXED_CHARS // 2]}\n{text[-MAX_INDEXED_CHARS // 2 :]}"
    text = text.replace("\0", " ")
    return text if text.isascii() else unicodedata.normalize("NFKC", text).casefold().translate(_SPACING)


def match_expression(query: str) -> str:
    """An FTS5 query for all the words of `query`, each as the start of a word, or as a phrase if in quotes."""
    return " ".join(f'"{indexed(term).replace(chr(34), " ")}"{"" if exact else "*"}' for term, exact in _terms(query))


def snippet(text: str, query: str) -> str:
    """One line of `text`, from just before the first word of `query` that it holds."""
    text = text[:MAX_INDEXED_CHARS]
    plain = _plain(text)
    starts = (_find(plain, _plain(term)) for term, _ in _terms(query))
    found = next((start for start in starts if start >= 0), 0)
    start = max(0, found - _LEAD_CHARS)
    if start and (space := text.find(" ", start, found)) >= 0:
        start = space + 1
    end = start + _SNIPPET_CHARS
    return f"{'…' if start else ''}{' '.join(text[start:end].split())}{'…' if end < len(text) else ''}"


def _terms(query: str) -> list[tuple[str, bool]]:
    found = re.findall(r'"([^"]*)"|([^\s"]+)', query[:_MAX_QUERY_CHARS])
    return [(phrase or word, bool(phrase)) for phrase, word in found if phrase or word]


def _find(text: str, term: str) -> int:
    at_word_start = re.search(rf"{re.escape(term)}(?<![a-z0-9].{{{len(term)}}})", text)
    return at_word_start.start() if at_word_start else -1


def _plain(text: str) -> str:
    """Without case and accents, and of the same length."""
    return text.lower() if text.isascii() else "".join(map(_base_letter, text))


@cache
def _base_letter(character: str) -> str:
    return unicodedata.normalize("NFD", character.lower())[0] if character < "\u2000" else character
