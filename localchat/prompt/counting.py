"""Counting tokens at a cost that the context window bounds, however long the text."""

import struct
from collections.abc import Callable

_BLOCK = 4096  # characters
_SAMPLES = 16
_EXACT_WINDOWS = 3
# Room for 4 million counts in 48 MiB. A request at the input limit has at most 2 million distinct messages.
_BUCKETS = 2**15
_BUCKET_ENTRIES = 128
_HASH, _COUNT = struct.Struct("q"), struct.Struct("I")


class TokenCounter:
    """Exact for a text of up to three windows, and an estimate from samples beyond. Caches its answers.

    Every turn counts every message of its chat, so a cache that is smaller than the chat would never hit. To be large
    enough, it packs a text's hash and its count into 12 bytes. A full bucket drops its oldest entry. Threads need no
    lock, as a bucket is replaced whole.
    """

    def __init__(self, exact: Callable[[str], int], window: int) -> None:
        self._exact = exact
        self._ceiling = _EXACT_WINDOWS * window
        self._buckets: dict[int, bytes] = {}

    def __call__(self, text: str) -> int:
        digest = hash((len(text), text))  # alone, "ab" hashes as the one character with the same two bytes
        key, index = _HASH.pack(digest), digest % _BUCKETS
        bucket = self._buckets.get(index, b"")
        if (at := bucket.find(key)) >= 0:
            return int(_COUNT.unpack_from(bucket, at + _HASH.size)[0])
        tokens = self._count(text)
        entry = key + _COUNT.pack(tokens)
        self._buckets[index] = (self._buckets.get(index, b"") + entry)[-_BUCKET_ENTRIES * len(entry) :]
        return tokens

    def _count(self, text: str) -> int:
        if len(text) <= max(self._ceiling * 8, _BLOCK * _SAMPLES):
            return self._exact(text)
        step = len(text) // _SAMPLES
        sampled = sum(self._exact(text[at : at + _BLOCK]) for at in range(0, step * _SAMPLES, step))
        estimate = sampled * len(text) // (_BLOCK * _SAMPLES)
        return estimate if estimate > self._ceiling else self._exact(text)
