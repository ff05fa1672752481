"""Finds the passages of some indexes that answer a question, ranked together."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from localchat.index import vectors
from localchat.index.store import PLACE_BITS, Ids, IndexStore
from localchat.prompt.ranking import Meaning, rank
from localchat.prompt.words import WordIndex, WordScores, word_scores

_MAX_ECHOES = 200
_INDEX_BITS = 56  # of a key, below the number of its index


class Embedded(NamedTuple):
    """A question, as the recall model sees it."""

    model_key: str
    question: bytes
    small_talk: list[bytes]


class IndexHit(NamedTuple):
    index_name: str
    document: str  # a file's path or a chat's id
    location: str
    text: str


class IndexSearch:
    """The words are scored at once. Whether they suffice then decides how long the caller waits for vectors."""

    def __init__(self, stores: Sequence[IndexStore], hidden: Iterable[str], query: str) -> None:
        self._stores = stores
        ids: list[Ids] = [np.zeros(0, np.int64)]

        def segments() -> Iterator[WordIndex]:
            for number, store in enumerate(stores):
                for passages, words in store.segments():
                    ids.append(passages | number << _INDEX_BITS)
                    yield words

        words = word_scores(query, segments())
        keys, hidden = np.concatenate(ids), list(hidden)
        documents = [
            found | number << _INDEX_BITS - PLACE_BITS
            for number, store in enumerate(stores)
            for found in store.document_ids(hidden)
        ]
        wanted = ~np.isin(keys >> PLACE_BITS, documents)
        # The same question, asked in an earlier chat, would outscore every answer to it.
        for at in np.flatnonzero(words.coverage > 0.999)[-_MAX_ECHOES:].tolist():
            found = self._passage(int(keys[at]))
            wanted[at] &= not (found and found.text.casefold() == query.casefold())
        order = np.flatnonzero(wanted)[keys[wanted].argsort()]
        self._keys, self.words = keys[order], WordScores(words.scores[order], words.coverage[order])

    def ranked(self, embedded: Embedded | None) -> list[IndexHit]:
        """The best first. None if nothing is relevant."""
        if not len(self._keys):
            return []
        follows = np.diff(self._keys, prepend=-2) == 1
        hits = rank(self.words, embedded and self._meaning(embedded), follows, trust_words=True)
        found = filter(None, (self._passage(int(self._keys[hit.passage])) for hit in hits))
        return list({each[1:]: each for each in found}.values())  # a file may be in two indexes

    def _passage(self, key: int) -> IndexHit | None:
        store = self._stores[key >> _INDEX_BITS]
        passage = store.passage(key & (1 << _INDEX_BITS) - 1)
        return passage and IndexHit(store.name, *passage)

    def _meaning(self, embedded: Embedded) -> Meaning:
        size = vectors.packed_size(embedded.question)
        cosines, keys = [np.zeros(0, np.float32)], [np.zeros(0, np.int64)]
        for number, store in enumerate(self._stores):
            for rows in store.vectors(embedded.model_key):
                ids, packed = zip(*rows, strict=True)
                cosines.append(vectors.cosines(embedded.question, b"".join(packed)))
                keys.append(np.repeat(ids, [len(each) // size for each in packed]) | number << _INDEX_BITS)
        owners = self._keys.searchsorted(key := np.concatenate(keys)).clip(max=len(self._keys) - 1)
        wanted = self._keys[owners] == key
        missing: NDArray[np.intp] = np.flatnonzero(np.bincount(owners[wanted], minlength=len(self._keys)) == 0)
        return Meaning(
            np.concatenate([np.concatenate(cosines)[wanted], np.full(len(missing), np.nan, np.float32)]),
            np.concatenate([owners[wanted], missing]),
            vectors.nearest(embedded.question, embedded.small_talk),
        )
