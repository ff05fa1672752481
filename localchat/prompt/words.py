"""Ranking passages by the words that they share with a question.

Terms are runs of four characters, so the forms of a word match in any language, and so do the parts of a compound or
an identifier. Chinese, Japanese and Korean go by single characters and pairs. An index on disk holds these terms:
changing them needs a new version of it.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from localchat.prompt.question import content_words

Codes = NDArray[np.uint32]
Scores = NDArray[np.float32]

MAX_PASSAGES = 4096  # in one WordIndex
_SPACE, _END, _SKIP = 32, 1, 2  # between words; between texts; an accent
_MULTIPLIER = np.uint32(0x9E3779B1)
_IDEOGRAPHS = (0x3040, 0xD7AF)
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\u0670\u00ad\u200c\u200d]")
_FOLDED = np.zeros(0x110000, np.uint32)  # by code point, filled as they are met
_LENGTH_WEIGHT = 0.15  # how far a long passage is marked down
_PHRASE_WEIGHT = 0.3
_MORE_PASSAGES = 10  # imagined, without the term: among very few passages, no term would be rare
_MAX_QUESTION_CHARS = 800


class WordIndex(NamedTuple):
    """An inverted index: the passages that hold terms[i] are postings[starts[i] : starts[i + 1]]."""

    terms: Codes
    starts: Codes
    postings: NDArray[np.uint16]
    lengths: NDArray[np.uint16]  # of each passage, in terms

    @classmethod
    def of(cls, passages: Sequence[str]) -> "WordIndex":
        terms, owners, _ = _terms(passages)
        keys = terms.astype(np.uint64) << 16 | owners
        keys.sort()
        keys = keys[_firsts(keys)]
        terms, postings = (keys >> 16).astype(np.uint32), keys.astype(np.uint16)
        starts = _firsts(terms)
        lengths = np.bincount(postings, minlength=len(passages)).astype(np.uint16)
        return cls(terms[starts], np.append(starts, len(terms)).astype(np.uint32), postings, lengths)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self)


class WordScores(NamedTuple):
    scores: Scores  # about 1 for a passage that has all of the question
    coverage: Scores  # the share of the question's words, by their rarity, that each passage has


def word_scores(question: str, indexes: Iterable[WordIndex]) -> WordScores:
    """BM25, over the passages of all the indexes in order. Each term counts once."""
    if len(question) > _MAX_QUESTION_CHARS:
        question = f"{question[: _MAX_QUESTION_CHARS // 2]} {question[-_MAX_QUESTION_CHARS // 2 :]}"
    words, phrases = _query(question)
    wanted = np.array(sorted(words | phrases), np.uint32)
    holders: dict[int, list[NDArray[np.int32]]] = {term: [] for term in wanted.tolist()}
    lengths, count = [np.zeros(0, np.uint16)], 0
    for index in indexes:
        places = index.terms.searchsorted(wanted)
        for term, at in zip(holders, places.tolist(), strict=True):
            if at < len(index.terms) and index.terms[at] == term:
                holders[term].append(index.postings[index.starts[at] : index.starts[at + 1]].astype(np.int32) + count)
        lengths.append(index.lengths)
        count += len(index.lengths)

    def share(weights: dict[int, float]) -> Scores:
        scores, total = np.zeros(count, np.float32), 0.0
        for term, weight in weights.items():
            holding = sum(map(len, holders[term]))
            total += (rarity := weight * math.log((count + _MORE_PASSAGES) / (max(holding, 1) + 0.5)))
            for passages in holders[term]:
                scores[passages] += rarity
        return scores / np.float32(total or 1)

    if not (words and count):
        return WordScores(np.zeros(count, np.float32), np.zeros(count, np.float32))
    length, by_words = np.concatenate(lengths).astype(np.float32), share(words)
    scores = (by_words + _PHRASE_WEIGHT * share(phrases)) / (1 + _PHRASE_WEIGHT)
    scores /= 1 + _LENGTH_WEIGHT * (length / max(length.mean(), 1) - 1)
    return WordScores(scores.astype(np.float32), by_words)


def _query(question: str) -> tuple[dict[int, float], dict[int, float]]:
    """The weights of the terms within words, and of those that join two words."""
    terms, owners, _ = _terms(content_words(question))
    per_word = np.minimum(np.bincount(owners), 8)[owners]  # a long word has more terms, but says little more
    across, _, joins = _terms([question])
    words = dict(zip(terms.tolist(), (per_word**-0.3).tolist(), strict=True))
    return words, dict.fromkeys(across[joins].tolist(), 1.0)


def _terms(texts: Sequence[str]) -> tuple[Codes, NDArray[np.uint16], NDArray[np.bool_]]:
    """The hash of each term, the index of its text, and whether it joins two words."""
    codes = _fold("\0" + "\0".join(text.replace("\0", " ") for text in texts) + "\0" * 4)
    owners = (codes == _END).cumsum(dtype=np.uint16) - np.uint16(1)
    wide = (codes >= _IDEOGRAPHS[0]) & (codes <= _IDEOGRAPHS[1])
    single, pair = np.flatnonzero(wide), np.flatnonzero(wide[:-1] & wide[1:])
    found = [codes[single], codes[pair] * _MULTIPLIER + codes[pair + 1]]
    found_in = [owners[single], owners[pair]]

    letter = (codes > _SPACE) & ~wide
    kept = letter | np.roll(letter, 1) | (codes == _END)  # one space after a word, and more after a text
    codes, owners, letter = np.where(letter, codes, np.uint32(_SPACE))[kept], owners[kept], letter[kept]
    a, b, c, d, e = (codes[at : len(codes) - 4 + at] for at in range(5))
    joins = (a != _SPACE) & (c == _SPACE)  # as "ab cd"
    last = np.where(joins, d * _MULTIPLIER + e, d * (c != _SPACE))  # " a " is a term, whatever follows it
    hashes = ((a * _MULTIPLIER + b) * _MULTIPLIER + c) * _MULTIPLIER + last
    valid = letter[1:-3] & ~(joins & ((d == _SPACE) | (owners[3:-1] != owners[1:-3])))
    return (
        np.concatenate([hashes[valid], *found]),
        np.concatenate([owners[1:-3][valid], *found_in]),
        np.concatenate([joins[valid], np.zeros(len(single) + len(pair), bool)]),
    )


def _fold(text: str) -> Codes:
    """Code points without case or accents, and with a space for all that is not in a word."""
    points = np.frombuffer(unicodedata.normalize("NFKC", text).casefold().encode("utf-32-le", "replace"), "<u4")
    codes: Codes = _FOLDED[points]
    if not codes.all():
        for point in np.unique(points[codes == 0]).tolist():
            _FOLDED[point] = _folded(chr(point))
        codes = _FOLDED[points]
    return codes if text.isascii() else codes[codes != _SKIP]


def _folded(character: str) -> int:
    if character == "\0":
        return _END
    if _ACCENTS.match(character):
        return _SKIP
    if unicodedata.category(character)[0] not in "LNM":
        return _SPACE
    # Up to Arabic. Vietnamese, which lies beyond, has too many words that differ only in their marks.
    return ord(unicodedata.normalize("NFD", character)[0] if character < "\u0700" else character)


def _firsts(ordered: NDArray[np.integer]) -> NDArray[np.intp]:
    """Where each run of equal values starts."""
    return np.flatnonzero(np.append(len(ordered) > 0, ordered[1:] != ordered[:-1]))
