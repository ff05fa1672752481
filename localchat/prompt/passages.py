"""Splitting text into passages, and ranking them by the words that they share with a question."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

Span = tuple[int, int]

_BREAKS = (("\n\n",), ("\n",), (". ", "? ", "! ", "。", "？", "！"), ("; ", ", ", "，", "、"), (" ",), (",", ";"))
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: words are not set apart, so pairs of characters stand in.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_WORD = re.compile(f"[\\w\u0300-\u036f\u0900-\u0963{_UNSPACED}]+")
_UNSPACED_RUN = re.compile(f"([{_UNSPACED}]+)")
_IDENTIFIER_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_SUFFIX = re.compile(r"(?<=[a-z]{3})(?:ings?|ies|ied|e[ds]?|(?<!s)s|y)$")
_MAX_REMEMBERED_WORDS = 200_000
_MAX_SEARCHED_TERMS = 32
# Words that say how to answer, or that every sentence has. Other languages rely on rarity alone.
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about above after again all also am an and answer any are as at attached be been before below briefly
        bullet but by can content could d describe did do document does dr earlier explain file following for from gist
        give had has have he her here him his how i idea ideas if in into is it its just key know ll m main me mention
        mentioned more my no not now of on one only or our over overview paragraph please point points question re
        recall remember remind reply s said say says sentence sentences she short should so some summarise summarize
        summary t tell text than thank thanks that the their them then there these they this those tl tldr to told us ve
        was we were what when where which who whole whom why will with would you your""",
    )
)


class Ranking(NamedTuple):
    scores: list[float]
    perfect: float  # the score of a passage with every word of the question


def split(text: str, size: int, start: int = 0, end: int | None = None) -> Iterator[Span]:
    """Spans of at most `size` characters that cover text[start:end], ending at the strongest break in reach."""
    end = len(text) if end is None else end
    while end - start > size:
        stop = start + size
        for marks in _BREAKS:
            found = [at + len(mark) for mark in marks if (at := text.rfind(mark, start + size // 3, stop)) >= 0]
            if found:
                stop = max(found)
                break
        yield start, stop
        start = stop
    if start < end:
        yield start, end


def search_terms(question: str) -> frozenset[str]:
    return frozenset(term for word in _WORD.findall(question) for term in _terms(word))


def bm25(question: str, passages: Iterable[str]) -> Ranking:
    """BM25 for passages of like length: each shared term counts once, by its rarity. Linear in the text."""
    wanted = search_terms(question)
    if not wanted:
        return Ranking([0.0 for _ in passages], 0)
    hits = list(map(_Hits(wanted).in_passage, passages))
    counts = Counter(term for terms in hits for term in terms)
    rarity = {term: math.log(1 + (len(hits) - count + 0.5) / (count + 0.5)) for term, count in counts.items()}
    # A word that is nowhere in the text may be the point of the question, or only its manner: it counts half.
    absent = (len(wanted) - len(counts)) * math.log(1 + len(hits) / 1.5) / 2
    return Ranking([sum(map(rarity.__getitem__, terms)) for terms in hits], math.fsum(rarity.values()) + absent)


class _Hits(dict[str, frozenset[str]]):
    """The wanted terms in each word, worked out once for each distinct word."""

    def __init__(self, wanted: frozenset[str]) -> None:
        self._wanted = wanted

    def in_passage(self, passage: str) -> tuple[str, ...]:
        if not self._may_be_in(passage):
            return ()
        return tuple(sorted(frozenset().union(*map(self.__getitem__, _WORD.findall(passage)))))

    def _may_be_in(self, text: str) -> bool:
        """A term is a piece of its word's folded form, and a search for a few pieces is quicker than stemming."""
        return len(self._wanted) > _MAX_SEARCHED_TERMS or any(map(text.casefold().__contains__, self._wanted))

    def __missing__(self, word: str) -> frozenset[str]:
        hits = self._wanted.intersection(_terms(word) if self._may_be_in(word) else ())
        if len(self) < _MAX_REMEMBERED_WORDS:
            self[word] = hits
        return hits


def _terms(word: str) -> Iterator[str]:
    for index, run in enumerate(_UNSPACED_RUN.split(word)):
        if index % 2:
            yield from (run[at : at + 2] for at in range(max(len(run) - 1, 1)))
        elif run:
            parts = _IDENTIFIER_PART.findall(run) if run.isascii() else []
            for part in {part.casefold() for part in (run, *parts)} - _STOP_WORDS:
                yield _SUFFIX.sub("", part)
