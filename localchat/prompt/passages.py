"""Splitting text into passages. No tokenizer is used, so a passage and its vectors serve every model."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

Span = tuple[int, int]

# In bytes of UTF-8, which follow tokens across scripts more closely than characters do.
PASSAGE_BYTES = 480  # about 90 tokens, once it ends with a sentence
_SENTENCE_BYTES = 30, 240  # a shorter one joins its neighbour, and a longer one is split
_SENTENCES = ("\n\n", ". ", "? ", "! ", ".\n", "?\n", "!\n", '." ', '?" ', '!" ', "。", "？", "！", "। ", "؟ ")
_BREAKS = (_SENTENCES, ("\n",), ("; ", ", ", "，", "、"), (" ",), (",", ";"))
_SENTENCE_END = re.compile(r'[.?!।؟]"?\s+|\n\n|[。？！]')
# Where a file, or a place in it, starts. `locations` reads these marks.
_SECTION = re.compile(r'\n(?=<file name="|\[(?:Page \d|Slide \d|Cell \d|Sheet: ))|\n</file>(?:\n</file>)?')


def split(text: str, size: int, start: int = 0, end: int | None = None) -> Iterator[Span]:
    """Spans of at most `size` characters that cover text[start:end], ending at the strongest break in reach."""
    end = len(text) if end is None else end
    while start < end:
        yield start, (start := _break_within(text, size, start, end))


def passages(text: str) -> list[Span]:
    """Spans that cover the text, packed by sentence. None crosses into another file, page or sheet."""
    if len(text) <= PASSAGE_BYTES // 4 and "\n" not in text:
        return [(0, len(text))] if text else []
    bounds = [0, *(found.end() for found in _SECTION.finditer(text)), len(text)]
    return [span for start, end in pairwise(bounds) for span in _split_bytes(text, PASSAGE_BYTES, start, end)]


def sentences(texts: Sequence[str]) -> tuple[list[str], list[int]]:
    """The sentences of passages, and the index of each one's passage.

    Each gets a vector of its own. In a whole passage's, the meaning of one fact is lost among the others.
    """
    found = [
        (sentence, index)
        for index, text in enumerate(texts)
        for start, end in _sentence_spans(text)
        if (sentence := " ".join(text[start:end].split()))
    ]
    return [sentence for sentence, _ in found], [index for _, index in found]


def _sentence_spans(text: str) -> Iterator[Span]:
    (least, most), start = _SENTENCE_BYTES, 0
    chars = least * len(text) // max(len(text.encode(errors="replace")), 1)
    for found in _SENTENCE_END.finditer(text):
        if start + chars <= found.end() <= len(text) - chars:
            yield from _split_bytes(text, most, start, start := found.end())
    yield from _split_bytes(text, most, start, len(text))


def _split_bytes(text: str, size: int, start: int, end: int) -> Iterator[Span]:
    while start < end:
        ahead = text[start : min(start + size, end)]
        chars = size if ahead.isascii() else size * len(ahead) // len(ahead.encode(errors="replace"))
        yield start, (start := _break_within(text, chars, start, end))


def _break_within(text: str, size: int, start: int, end: int) -> int:
    if (stop := start + size) >= end:
        return end
    for marks in _BREAKS:
        if found := [at + len(mark) for mark in marks if (at := text.rfind(mark, start + size // 3, stop)) >= 0]:
            return max(found)
    return stop
