"""`tokenize`. Both tokenizer libraries release the GIL, so threads use every core, and share one vocabulary."""

import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from msgspec import Struct

from localchat.errors import InputError, LocalchatError, UsageError
from localchat.jobs.encoder import Encode, Encoder
from localchat.jobs.images import image_columns
from localchat.jobs.journal import Journal
from localchat.jobs.rows import Json, Row
from localchat.jobs.runner import Job, JobAborted, Outcome, id_fields
from localchat.server.remote.estimate import estimate_tokens

_PIECE = 2**17  # characters; a tokenizer takes a hundred times a text's size while it works
_SPLIT_POINT = re.compile(r"(?<=\S\n)(?=\S)|(?<=\S)(?= \S)|(?<=\w)(?=[^\w\s])")
_SPLIT_TRIES, _SPLIT_MARGIN = 8, 256


class _Size(Struct):
    tokens: int
    fits: bool


class TokenizeJob(Job):
    group_chars = 2**15
    ordered = True

    def __init__(self, rows: Iterable[Row], encoder: Encoder, field: str, workers: int) -> None:
        if encoder.encode is None:
            raise UsageError(f"{encoder.identity['model']} does not give token ids.", "Name a local copy of the model.")
        self.rows, self.workers = rows, workers
        self.settings = {"command": "tokenize", **encoder.identity, "field": field, "window": encoder.window}
        self._encode, self._window, self._field = encoder.encode, encoder.window, field
        self.has_images = False  # a row of this run had some, which are not counted

    def read(self, row: Row) -> tuple[Json, str]:
        fields = row.parse()
        text = fields.get(self._field)
        if not isinstance(text, str):
            others = ", ".join(itertools.islice((name[:40] for name, v in fields.items() if isinstance(v, str)), 8))
            hint = f"Add it, or give --field one of: {others}." if others else "Add it."
            raise InputError(f'It has no text in "{self._field}".', hint)
        if set(image_columns(fields)) - {self._field}:
            self.has_images = True
        return id_fields(fields), text

    def work(self, rows: list[Row]) -> list[Outcome]:
        documents = [self._read_or_error(row) for row in rows]
        texts = [document[1] for document in documents if isinstance(document, tuple)]
        try:
            if all(len(text) <= _PIECE for text in texts):
                encoded = iter(self._encode(texts))
            else:
                encoded = iter([self._encode_long(text) for text in texts])
        except LocalchatError as error:  # from a remote, which has had its retries
            raise JobAborted(error) from None
        return [each[0] | self._result(next(encoded)) if isinstance(each, tuple) else each for each in documents]

    def totals(self, journal: Journal) -> Json:
        tokens = too_long = 0
        for size in journal.results(_Size):
            tokens, too_long = tokens + size.tokens, too_long + (not size.fits)
        return {"tokens": tokens, "too_long": too_long, "window": self._window}

    def _read_or_error(self, row: Row) -> tuple[Json, str] | InputError:
        try:
            return self.read(row)
        except InputError as error:
            return error

    def _encode_long(self, text: str) -> list[int]:
        return [token for piece in pieces(text, self._encode) for token in self._encode([piece])[0]]

    def _result(self, ids: list[int]) -> Json:
        return {"tokens": len(ids), "fits": len(ids) < self._window, "ids": ids}


def count_tokens(texts: Iterable[str], encode: Encode | None, workers: int) -> list[int]:
    """Of each text. With no `encode`, an estimate."""
    if encode is None:
        return [estimate_tokens(text) for text in texts]
    counts: list[int] = []
    running: deque[tuple[int, Future[int]]] = deque()

    def drain(leave: int) -> None:
        while len(running) > leave:
            index, future = running.popleft()
            counts[index] += future.result()

    def count(piece: str) -> int:
        return len(encode([piece])[0])

    pool = ThreadPoolExecutor(workers)
    try:
        for index, text in enumerate(texts):
            counts.append(0)
            for piece in pieces(text, encode):
                running.append((index, pool.submit(count, piece)))
                drain(leave=2 * workers)
        drain(leave=0)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return counts


def pieces(text: str, encode: Encode, size: int = _PIECE) -> Iterator[str]:
    """Parts whose tokens, joined, are those of the whole: each split is tried on the tokenizer first."""
    start = 0
    for near in range(size, len(text) - _SPLIT_MARGIN, size):
        for split in itertools.islice(_SPLIT_POINT.finditer(text, near, near + size // 2), _SPLIT_TRIES):
            at = split.start()
            before, after = text[max(at - _SPLIT_MARGIN, 0) : at], text[at : at + _SPLIT_MARGIN]
            left, right, joined = encode([before, after, before + after])
            if left + right == joined:
                yield text[start:at]
                start = at
                break
    yield text[start:]
