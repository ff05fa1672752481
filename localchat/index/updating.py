"""Reading the documents that have changed, and saving them as they come, so that a stop loses little."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from localchat.index.store import SEGMENT_PASSAGES, Entry, IndexStore
from localchat.prompt.locations import locations, without_marks
from localchat.prompt.passages import Span, passages
from localchat.threads import start_thread

_SAVE_SECONDS = 2.0
_SAVE_PASSAGES = 4 * SEGMENT_PASSAGES


class Refreshed(NamedTuple):
    """What bringing an index up to date found."""

    read: int = 0
    removed: int = 0
    skipped: Sequence[tuple[str, str]] = ()  # the name of each that could not be read, and why
    notes: Sequence[str] = ()  # on what else was left out
    hidden: Sequence[str] = ()  # the names of documents that are kept, but must not be found now


def skipped_line(name: str, cause: str) -> str:
    return f"Skipped {' '.join(name.splitlines())}: {cause}."


def spans_of(text: str) -> list[Span]:
    return [(start, end) for start, end in (without_marks(text, span) for span in passages(text)) if start < end]


def located_passages(text: str) -> list[tuple[str, str]]:
    spans = spans_of(text)
    return [(location, text[start:end]) for location, (start, end) in zip(locations(text, spans), spans, strict=True)]


def read_in_parallel(read: Callable[[str], Entry], names: Sequence[str], threads: int) -> Iterator[Entry]:
    """In order. No more than `threads` documents are in memory at once."""
    running: deque[Future[Entry]] = deque()
    for name in names:
        running.append(start_thread(read, name))
        if len(running) >= threads:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def save_in_batches(store: IndexStore, entries: Iterator[Entry], removed: Sequence[str]) -> None:
    batch: list[Entry] = []
    size, saved_at = 0, time.monotonic()
    for entry in entries:
        batch.append(entry)
        size += len(entry.passages)
        if size >= _SAVE_PASSAGES or time.monotonic() - saved_at > _SAVE_SECONDS:
            store.update(batch)
            batch, size, saved_at = [], 0, time.monotonic()
    if batch or removed:
        store.update(batch, removed)
