"""Lets two commands ask for the same model at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

_POLL_SECONDS = 0.2


@contextmanager
def file_lock(path: Path, while_waiting: Callable[[], None]) -> Iterator[None]:
    """`while_waiting` is called several times a second while another process has the lock, and may raise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, mode=0o664)  # as huggingface_hub makes them, for a cache that several users share
    while True:
        try:
            lock.acquire(timeout=_POLL_SECONDS)
            break
        except Timeout:
            while_waiting()
    try:
        yield
    finally:
        lock.release()
