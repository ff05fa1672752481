"""Fetches files into the Hugging Face cache. Unlike huggingface_hub, it resumes after a kill, and checks content."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from localchat.errors import StorageError
from localchat.messages import Progress
from localchat.models import hub, hub_cache
from localchat.models.files import is_inside, write_atomically
from localchat.models.hub import Repo, RepoFile
from localchat.models.locks import file_lock

Advance = Callable[[str, int], None]  # a verb for what is happening to a file, and how many of its bytes are done
_BLOCK_BYTES = 2**22
_RETRY_DELAYS = (0.2, 0.5, 1, 2, 4)  # seconds, between attempts in a row that brought nothing
_WHOLE_FILE_TRIES = 3


def missing_bytes(repo: Repo, files: Iterable[RepoFile]) -> int:
    """What is left to fetch, by the sizes of what the cache holds."""
    return sum(max(file.size - max(map(_size, _CacheEntry(repo, file).copies)), 0) for file in files)


def download(repo: Repo, files: Sequence[RepoFile], report: Callable[[Progress], None]) -> Path:
    """Returns the snapshot. Files come in order, and each appears in it only when whole and checked."""
    total, before = sum(file.size for file in files), 0

    def advance(verb: str, done: int) -> None:
        report(Progress(f"{verb} {repo.id}", before + done, total, "bytes"))

    try:
        for file in files:
            _CacheEntry(repo, file).fill(advance)
            before += file.size
        ref = repo.revision or "main"
        if is_inside(ref) and not repo.commit.startswith(ref):
            _write_ref(hub_cache.repo_folder(repo.id) / "refs" / ref, repo.commit)
    except OSError as error:
        raise StorageError(
            f"Cannot write to {hub_cache.cache_root()}: {error.strerror or error}.",
            "Free some space there, or set HF_HUB_CACHE to another folder, and pull again: what has arrived is kept.",
        ) from None
    return hub_cache.repo_folder(repo.id) / "snapshots" / repo.commit


def _write_ref(ref: Path, commit: str) -> None:
    """A cache that already has everything may be read-only."""
    if not ref.exists() or ref.read_bytes() != commit.encode():
        write_atomically(ref, commit.encode())


class _CacheEntry:
    """Where one file of a repo belongs in the cache."""

    def __init__(self, repo: Repo, file: RepoFile) -> None:
        top = hub_cache.repo_folder(repo.id)
        self._repo, self._file = repo, file
        self._link = top / "snapshots" / repo.commit / file.path
        self._blob = top / "blobs" / file.digest
        self._partial = top / "blobs" / f"{file.digest}{hub_cache.PARTIAL}"
        self._lock = top.parent / ".locks" / top.name / f"{file.digest}.lock"  # the one that huggingface_hub takes
        self.copies = self._link, self._blob, self._partial

    def fill(self, advance: Advance) -> None:
        if hub_cache.was_fetched(self._link) or self._is_intact(self._link, advance):
            return
        with file_lock(self._lock, lambda: advance("waiting for another download of", _size(self._partial))):
            if hub_cache.was_fetched(self._link):
                return
            # Fixing another program's file does not make it ours to delete.
            is_ours = not os.path.lexists(self._link) or hub_cache.is_marked(self._link)
            if not self._is_intact(self._blob, advance):
                self._fetch(advance)
                self._partial.replace(self._blob)
            if is_ours:
                hub_cache.mark_fetched(self._link, self._blob)
            self._publish()

    def _is_intact(self, path: Path, advance: Advance) -> bool:
        if not path.is_file() or _size(path) != self._file.size:
            return False
        return self._hash(path, advance).hexdigest() == self._file.digest

    def _hash(self, path: Path, advance: Advance) -> "hashlib._Hash":
        git_prefix = b"blob %d\0" % self._file.size
        digest = hashlib.sha256() if self._file.lfs else hashlib.sha1(git_prefix, usedforsecurity=False)
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
                advance("checking", file.tell())
        return digest

    def _fetch(self, advance: Advance) -> None:
        self._partial.parent.mkdir(parents=True, exist_ok=True)
        for _ in range(_WHOLE_FILE_TRIES):
            self._partial.touch()
            digest = self._hash(self._partial, advance)
            self._complete(digest, advance)
            if digest.hexdigest() == self._file.digest:
                return
            self._partial.unlink()
        raise hub.HubError(
            f"{self._file.path} of {self._repo.id} failed its checksum {_WHOLE_FILE_TRIES} times.",
            "A proxy or mirror may be altering it: try another network, or check HF_ENDPOINT.",
        )

    def _complete(self, digest: "hashlib._Hash", advance: Advance) -> None:
        """Append to the partial file until it has its size, for as long as attempts keep bringing something."""
        pauses = iter(_RETRY_DELAYS)
        while (start := _size(self._partial)) < self._file.size:
            problem: hub.HubError = hub.TransientHubError(
                f"The hub sent too little of {self._file.path}.", "Try again later."
            )
            try:
                self._append(start, digest, advance)
            except hub.TransientHubError as error:
                problem = error
            if _size(self._partial) > start:
                pauses = iter(_RETRY_DELAYS)
            elif (pause := next(pauses, None)) is not None:
                advance("reconnecting for", start)
                time.sleep(pause)
            else:
                raise hub.TransientHubError(problem.cause, f"{problem.hint} The download will resume.")

    def _append(self, start: int, digest: "hashlib._Hash", advance: Advance) -> None:
        headers = {"Range": f"bytes={start}-"} if start else {}
        url = self._repo.url(self._file.path)
        with hub.opened(url, self._repo.id, headers) as response, self._partial.open("ab") as file:
            repeated = 0 if response.status_code == 206 else start  # some mirrors always send the whole file
            for chunk in response.iter_bytes():
                new = chunk[repeated:][: self._file.size - file.tell()]
                repeated = max(repeated - len(chunk), 0)
                file.write(new)
                digest.update(new)
                advance("downloading", file.tell())
                if file.tell() == self._file.size:
                    break
            file.flush()
            os.fsync(file.fileno())

    def _publish(self) -> None:
        self._link.parent.mkdir(parents=True, exist_ok=True)
        self._link.unlink(missing_ok=True)
        try:
            self._link.symlink_to(os.path.relpath(self._blob, self._link.parent))
        except OSError:  # Windows without developer mode, or a FAT disk
            shutil.move(self._blob, self._link)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
