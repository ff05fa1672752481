"""Texts that wait for their vectors: a chat's or an index's. Every method blocks."""

import contextlib
import hashlib
import zlib
from collections import OrderedDict
from itertools import groupby
from pathlib import Path
from typing import Protocol

import msgspec

from localchat.index import vectors
from localchat.index.store import IndexStore
from localchat.prompt.passages import sentences
from localchat.server.state import owner_only

_BATCH_CHARS = 1500  # a reply or a question that comes meanwhile meets at most this much work
_MAX_CACHED = 150_000  # vectors: 80 MB


class EmbeddingWork(Protocol):
    done: int
    total: int

    @property
    def chars_left(self) -> float: ...

    def next_batch(self) -> list[str]:
        """Empty when the job is over."""

    def add(self, rows: list[bytes]) -> None:
        """The vectors of that batch."""

    def save(self) -> None: ...


VectorCache = OrderedDict[bytes, bytes]  # packed vectors by the hash of their text, the least recently used first


class ChatJob:
    """The sentences of one request. Those of a saved chat are kept in `file`, whose folder goes with the chat."""

    def __init__(self, texts: list[str], cache: VectorCache, file: Path | None) -> None:
        self.keys = [hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts]
        self._cache, self._file = cache, file
        stored = _read(file) if file else {}
        self._saved, self._missing = set(stored), {}
        self.vectors: dict[bytes, bytes] = {}
        for key, text in zip(self.keys, texts, strict=True):
            if packed := cache.pop(key, None) or stored.get(key):
                self._keep(key, packed)
            elif key not in self.vectors:
                self._missing[key] = text
        self._batch: list[bytes] = []
        self.done, self.total = len(self.vectors), len(self.vectors) + len(self._missing)
        self.chars_left = sum(map(len, self._missing.values()))

    def next_batch(self) -> list[str]:
        """The newest first."""
        self._batch, size = [], 0
        if self._file and not self._file.parent.exists():  # the chat was deleted
            return []
        for key in reversed(self._missing):
            self._batch.append(key)
            if (size := size + len(self._missing[key])) >= _BATCH_CHARS:
                break
        return [self._missing[key] for key in self._batch]

    def add(self, rows: list[bytes]) -> None:
        for key, row in zip(self._batch, rows, strict=True):
            self._keep(key, vectors.pack(row))
            self.chars_left -= len(self._missing.pop(key))
        self.done = len(self.vectors)

    def save(self) -> None:
        """Whatever goes wrong, the vectors can be made again."""
        if self._file is None or self._saved >= self.vectors.keys():
            return
        data, partial = msgspec.msgpack.encode(self.vectors), self._file.with_suffix(".partial")
        with contextlib.suppress(OSError):
            with open(partial, "wb", opener=owner_only) as file:
                file.writelines((zlib.crc32(data).to_bytes(4), data))
            partial.replace(self._file)
            self._saved = set(self.vectors)

    def _keep(self, key: bytes, packed: bytes) -> None:
        self.vectors[key] = self._cache[key] = packed
        if len(self._cache) > _MAX_CACHED:
            self._cache.popitem(last=False)


class IndexJob:
    """It opens the index for each step, so that it never keeps one from being removed."""

    def __init__(self, name: str, model_key: str) -> None:
        self._name, self._model_key = name, model_key
        with IndexStore(name) as store:
            self.done, self.total = store.embedded(model_key)
        self._batch: list[tuple[int, str]] = []
        self._owners: list[int] = []
        self._chars_each, self._after = 200.0, -1

    @property
    def chars_left(self) -> float:
        return max(self.total - self.done, 0) * self._chars_each

    def next_batch(self) -> list[str]:
        with IndexStore(self._name) as store:
            self._batch = store.without_vectors(self._model_key, self._after, _BATCH_CHARS)
        texts, self._owners = sentences([text for _, text in self._batch])
        return texts

    def add(self, rows: list[bytes]) -> None:
        by_passage = groupby(zip(self._owners, rows, strict=True), key=lambda pair: pair[0])
        packed = {at: b"".join(vectors.pack(row) for _, row in group) for at, group in by_passage}
        made = [(passage, text, packed.get(at, b"")) for at, (passage, text) in enumerate(self._batch)]
        with IndexStore(self._name) as store:
            store.add_vectors(self._model_key, made)
        self._after, self.done = self._batch[-1][0], min(self.done + len(made), self.total)
        self._chars_each += (sum(len(text) for _, text in self._batch) / len(made) - self._chars_each) / 4

    def save(self) -> None:
        """Each batch is saved as it is made."""


def _read(file: Path) -> dict[bytes, bytes]:
    with contextlib.suppress(OSError, ValueError):
        data = memoryview(file.read_bytes())
        if zlib.crc32(data[4:]).to_bytes(4) == data[:4]:
            return msgspec.msgpack.decode(data[4:], type=dict[bytes, bytes])
    return {}
