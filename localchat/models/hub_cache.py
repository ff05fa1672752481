"""The layout of the Hugging Face cache, and which of its files localchat put there. Imports nothing slow."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from localchat.config import folder
from localchat.models.files import children, files_under, write_atomically

PARTIAL = ".localchat.incomplete"


def cache_root() -> Path:
    """As huggingface_hub finds it."""
    get = os.environ.get
    home = get("HF_HOME") or f"{get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    root = get("HF_HUB_CACHE") or get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return Path(os.path.expandvars(root)).expanduser().absolute()


def repo_folder(repo: str) -> Path:
    return cache_root() / f"models--{repo.replace('/', '--')}"


def cached_repos() -> list[str]:
    names = [child.name.split("--") for child in children(cache_root())]
    return ["/".join(parts[1:]) for parts in names if parts[0] == "models"]


def snapshots(repo: str, revision: str | None = None) -> list[Path]:
    """A repo's snapshots at a revision. With none: that of main, and then the others, newest first."""
    commit, refs = revision, repo_folder(repo) / "refs"
    if not revision or revision in files_under(refs):  # a revision can come from another program: it is no path
        with suppress(OSError, ValueError):
            commit = (refs / (revision or "main")).read_text().strip()
    found = [child for child in children(repo_folder(repo) / "snapshots") if child.is_dir()]
    if revision:
        return [snapshot for snapshot in found if commit and snapshot.name.startswith(commit)]
    return sorted(found, key=lambda snapshot: (snapshot.name == commit, snapshot.stat().st_mtime), reverse=True)


def snapshot_of(path: Path) -> Path | None:
    """The snapshot that `path` is, or is in."""
    if not path.is_relative_to(cache_root()):
        return None
    parts = path.relative_to(cache_root()).parts
    return cache_root().joinpath(*parts[:3]) if len(parts) >= 3 and parts[1] == "snapshots" else None


def mark_fetched(link: Path, content: Path) -> None:
    """Note that localchat fetched and checked the file at `link`. The note lapses when anything else writes it."""
    write_atomically(_mark(link), _stamp(content))


def was_fetched(link: Path) -> bool:
    try:
        return _mark(link).read_bytes() == _stamp(link)
    except (OSError, ValueError):
        return False


def is_marked(link: Path) -> bool:
    """Whether localchat once fetched it, whatever has happened to it since."""
    return _mark(link).exists()


def partial_files(repo: str) -> list[Path]:
    return [blob for blob in children(repo_folder(repo) / "blobs") if blob.name.endswith(PARTIAL)]


def fetched_contents(links: Iterable[Path]) -> list[Path]:
    """What deleting these files of one repo takes: those that localchat fetched, and blobs that only they use."""
    own = [link for link in links if was_fetched(link)]
    snapshot = snapshot_of(own[0]) if own else None
    if snapshot is None:
        return []
    others = {snapshot.parent / name for name in files_under(snapshot.parent)} - set(own)
    blobs = {_blob(link) for link in own} - {_blob(link) for link in others}
    return own + sorted(blob for blob in blobs if blob.parent == snapshot.parent.parent / "blobs")


def delete(paths: list[Path]) -> None:
    """Delete files of the cache, and leave no empty snapshot or stale ref, which other tools report as damage."""
    for path in paths:
        path.unlink(missing_ok=True)
        _mark(path).unlink(missing_ok=True)
    for repo in {cache_root() / path.relative_to(cache_root()).parts[0] for path in paths}:
        _prune(repo / "snapshots")
        for ref in (repo / "refs" / name for name in files_under(repo / "refs")):
            if not (repo / "snapshots" / ref.read_text(errors="replace").strip()).exists():
                ref.unlink()
        if files_under(repo):
            (repo / "snapshots").mkdir(exist_ok=True)
        else:
            _prune(repo)
        _prune(_mark(repo))


def _prune(top: Path) -> None:
    for parent, _, _ in os.walk(top, topdown=False):
        with suppress(OSError):
            Path(parent).rmdir()


def _blob(link: Path) -> Path:
    """One step only: a blob may itself be a link, into a store that several repos share."""
    return Path(os.path.normpath(link.parent / link.readlink())) if link.is_symlink() else link


def _mark(link: Path) -> Path:
    return folder("data") / "fetched" / link.relative_to(cache_root())


def _stamp(path: Path) -> bytes:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}".encode()
