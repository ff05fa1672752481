"""Writing in the state folder, whose files only the user may read."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from localchat.config import folder
from localchat.errors import StorageError

_MAX_LOG_BYTES = 2**20


@contextlib.contextmanager
def writing_state() -> Iterator[Path]:
    """Make the folder, and explain a write that fails."""
    try:
        folder("state").mkdir(mode=0o700, parents=True, exist_ok=True)
        yield folder("state")
    except OSError as error:
        raise StorageError(
            f"Cannot write in {folder('state')}: {error.strerror}.",
            "Free some space or fix the permissions there, or set LOCALCHAT_HOME to another folder.",
        ) from None


def owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def log_path(name: str) -> Path:
    return folder("state") / f"{name}.log"


def open_log(name: str) -> BinaryIO:
    """Open a log for appending. A long one is first put aside, over the one before it."""
    path = log_path(name)
    with writing_state():
        with contextlib.suppress(OSError):
            if path.stat().st_size > _MAX_LOG_BYTES:
                path.replace(path.with_suffix(".old.log"))
        return open(path, "ab", opener=owner_only)
