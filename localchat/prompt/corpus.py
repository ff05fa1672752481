"""Texts split into passages and indexed, once: every turn of a chat searches the same long texts again."""

import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from localchat.prompt.passages import passages
from localchat.prompt.words import MAX_PASSAGES, WordIndex

_GROUP_CHARS = 2**15  # short texts are indexed together, and only the last group changes as a chat grows
_CACHE_BYTES = 2**28


class Corpus(NamedTuple):
    spans: NDArray[np.int32]  # for each passage: the index of its text, its start and its end
    words: list[WordIndex]

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Corpus":
        spans = [(index, *span) for index, text in enumerate(texts) for span in passages(text)]
        batches = (spans[at : at + MAX_PASSAGES] for at in range(0, len(spans), MAX_PASSAGES))
        words = [WordIndex.of([texts[index][start:end] for index, start, end in batch]) for batch in batches]
        return cls(np.array(spans, np.int32).reshape(-1, 3), words)

    @property
    def nbytes(self) -> int:
        return self.spans.nbytes + sum(index.nbytes for index in self.words) + 1000


class CorpusCache:
    """Safe on any thread. It holds no text, and drops what was used least recently."""

    def __init__(self) -> None:
        self._groups: dict[int, Corpus] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def __call__(self, texts: Sequence[str]) -> Corpus:
        spans, words, first = [np.zeros((0, 3), np.int32)], [], 0
        for group in _groups(texts):
            corpus = self._cached(group)
            spans.append(corpus.spans + np.array([first, 0, 0], np.int32))
            words += corpus.words
            first += len(group)
        return Corpus(np.concatenate(spans), words)

    def _cached(self, texts: tuple[str, ...]) -> Corpus:
        key = hash((texts, sum(map(len, texts))))
        corpus = self._groups.get(key) or Corpus.of(texts)
        with self._lock:
            self._bytes += 0 if self._groups.pop(key, None) else corpus.nbytes
            self._groups[key] = corpus
            while self._bytes > _CACHE_BYTES and len(self._groups) > 1:
                self._bytes -= self._groups.pop(next(iter(self._groups))).nbytes
        return corpus


def _groups(texts: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """A long text stands alone, so its excerpt and recall share one index."""
    start = size = 0
    for at, text in enumerate(texts):
        if at > start and size + len(text) > _GROUP_CHARS:
            yield tuple(texts[start:at])
            start, size = at, 0
        size += len(text)
    yield tuple(texts[start:])
