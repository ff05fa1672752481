"""Keeps an index in step with its folders: a file is read again when its size or its times have changed."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from localchat.config import folder
from localchat.documents.errors import UnreadableError, reading
from localchat.documents.folder import walk
from localchat.documents.read import read_file
from localchat.errors import InputError
from localchat.index.store import Entry, IndexStore
from localchat.index.updating import Refreshed, located_passages, read_in_parallel, save_in_batches
from localchat.messages import Progress, Report
from localchat.text import well_formed

MAX_FILES = 200_000  # under one root
_MAX_THREADS = 8  # each may have a parser process


def as_root(name: str) -> str:
    """The real path of a file or a folder that the user named. Raises InputError if it cannot be indexed."""
    with reading(well_formed(name)):
        root = Path(os.path.expanduser(name)).resolve() if name else Path()  # noqa: PTH111 (Path's raises)
        if not name or (root.stat() and not (root.is_dir() or root.is_file())):
            raise InputError(f"{well_formed(name)!r} is not a file or a folder.", "Name one.")
        _listing(root)
    return str(root)


def refresh_folders(store: IndexStore, report: Report, retry: bool = False) -> Refreshed:
    """With `retry`, the files that could not be read before are tried again. `report` may raise, to stop it."""
    with store.transaction():
        roots, stored = store.roots(), store.stamps(skipped=not retry)
    stamps, away, notes = _scan(roots)
    gone = [path for path in stored if path not in stamps]
    # Those of a drive that is unplugged are kept, as they would take long to embed again.
    hidden = [path for path in gone if path.startswith(away)]
    removed = [path for path in gone if not path.startswith(away)]
    changed = sorted(path for path, stamp in stamps.items() if stored.get(path) != stamp)
    skipped: list[tuple[str, str]] = []

    def read(path: str) -> Entry:
        try:
            document = read_file(Path(path))
        except (InterruptedError, ChildProcessError):  # no fault of the file's
            raise
        except (UnreadableError, OSError) as error:
            return Entry(path, stamps[path], error=_cause(error))
        notes.extend(document.notes)
        return Entry(path, stamps[path], located_passages(document.text))

    def entries() -> Iterator[Entry]:
        threads = min(2 * (os.cpu_count() or 1), _MAX_THREADS)
        for done, entry in enumerate(read_in_parallel(read, changed, threads), 1):
            if entry.error:
                skipped.append((well_formed(entry.name), entry.error))
            yield entry
            report(Progress(f"reading files for the index {store.name}", done, len(changed), "files"))

    save_in_batches(store, entries(), removed)
    return Refreshed(len(changed) - len(skipped), len(removed), skipped, notes, hidden)


def _scan(roots: Iterable[str]) -> tuple[dict[str, str], tuple[str, ...], list[str]]:
    """The stamp of each file; the folders that cannot be read now, each with a final separator; and notes on those."""
    stamps: dict[str, str] = {}
    away: dict[str, str] = {}
    for root in roots:
        try:
            files, unreadable = _listing(Path(root))
        except (UnreadableError, OSError) as error:
            away[root] = _cause(error)
            continue
        away |= dict.fromkeys(unreadable, "it cannot be opened")
        for path in files:
            with suppress(OSError):  # it has just gone
                status = os.stat(path)  # noqa: PTH116 (for speed)
                stamps[path] = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    notes = [f"Left out {well_formed(path)}: {cause}." for path, cause in away.items()]
    return stamps, tuple(path.rstrip(os.sep) + os.sep for path in away), notes


def _listing(root: Path) -> tuple[list[str], list[str]]:
    own = {str(folder(kind).resolve()) for kind in ("data", "cache", "state")}
    return ([str(root)], []) if root.is_file() else walk(root, MAX_FILES, own)


def _cause(error: UnreadableError | OSError) -> str:
    if isinstance(error, FileNotFoundError):
        return "it is not there any more"
    return error.cause if isinstance(error, UnreadableError) else (error.strerror or str(error)).lower()
