"""The remote engines that the user has named. Only the name of a key's variable is stored, never the key."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from localchat.config import folder
from localchat.errors import ModelError, ModelNotFoundError, StorageError, UsageError
from localchat.messages import MIN_WINDOW, ModelSpec, RemoteAccess
from localchat.models.files import read_json, write_atomically

VERSION = 1
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")


class Remote(Struct, frozen=True, omit_defaults=True):
    name: str
    url: str  # the base of its OpenAI routes, such as http://gpu-box:8000/v1
    key_env: str = ""
    model: str = ""  # what `@name` alone means
    window: Annotated[int, Meta(ge=MIN_WINDOW)] | None = None

    @property
    def id(self) -> str:
        return f"@{self.name}"


class _File(Struct):
    version: int
    remotes: list[Remote]


def remotes_path() -> Path:
    return folder("config") / "remotes.json"


def list_remotes() -> list[Remote]:
    path = remotes_path()
    if not path.exists():
        return []
    try:
        stored = read_json(path)
        if isinstance(stored.get("version"), int) and stored["version"] > VERSION:
            raise StorageError(f"{path} was written by a newer localchat.", "Upgrade to use it.")
        return msgspec.convert(stored, _File).remotes
    except ModelError as error:
        cause = error.cause
    except msgspec.ValidationError as error:
        cause = f"Cannot read {path}: {error}."
    raise StorageError(cause, "Fix it, or remove it and add the remotes again.")


def remote_spec(name: str) -> ModelSpec:
    """For @NAME or @NAME/MODEL, with the key from this process's environment."""
    short, _, model = name.removeprefix("@").partition("/")
    remote = _find(short, list_remotes())
    key = os.environ.get(remote.key_env, "").strip() if remote.key_env else ""
    if remote.key_env and not key:
        raise ModelError(f"{remote.id} takes its key from the variable {remote.key_env}, which is not set.", "Set it.")
    if not (key.isascii() and key.isprintable()):
        raise ModelError(f"{remote.key_env} has characters that a key cannot have.", "Set it to the key alone.")
    access = RemoteAccess(model or remote.model, remote.window, remote.key_env, key)
    return ModelSpec(f"{remote.id}/{model}" if model else remote.id, remote.url, "remote", "", remote=access)


def add_remote(name: str, url: str, key_env: str = "", model: str = "", window: int | None = None) -> Remote:
    name = name.removeprefix("@")
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} is not a valid name for a remote.", "Use up to 64 letters, digits, dots, dashes and underscores."
        )
    if key_env and not _VARIABLE.fullmatch(key_env):  # it may be the key itself, so it is not shown
        raise UsageError(
            "--key-env takes the name of an environment variable, not the key.", "Give one such as GPU_KEY."
        )
    remote = Remote(name, _base_url(url), key_env, model, window)
    with _editing() as remotes:
        if any(other.name.casefold() == name.casefold() and other != remote for other in remotes):
            raise UsageError(f"There is already a remote {remote.id}.", f"To replace it: localchat remote rm {name}")
        if remote not in remotes:
            remotes.append(remote)
    return remote


def remove_remote(name: str) -> Remote:
    with _editing() as remotes:
        remote = _find(name.removeprefix("@"), remotes)
        remotes.remove(remote)
    return remote


def _find(name: str, remotes: list[Remote]) -> Remote:
    for remote in remotes:
        if remote.name.casefold() == name.casefold():
            return remote
    known = f"Choose from {', '.join(remote.id for remote in remotes)}, or add" if remotes else "Add"
    raise ModelNotFoundError(f"There is no remote @{name}.", f"{known} one with `localchat remote add NAME URL`.")


@contextmanager
def _editing() -> Iterator[list[Remote]]:
    from filelock import FileLock

    lock = folder("state") / "remotes.lock"
    lock.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(lock):
        remotes = list_remotes()
        yield remotes
        write_atomically(remotes_path(), msgspec.json.format(msgspec.json.encode(_File(VERSION, remotes))) + b"\n")


def _base_url(url: str) -> str:
    """People paste a host and port, the /v1 address, or a whole route."""
    url = url.strip()
    wrong = UsageError("That is not a server's address.", "Give one such as http://gpu-box:8000 or https://host/v1.")
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        host, port = (parts.hostname or "").encode("idna"), parts.port
    except ValueError:
        raise wrong from None
    if "@" in parts.netloc or parts.query:
        raise UsageError("An address may not hold a password or a query, as it is stored and shown.", "Use --key-env.")
    if parts.scheme not in ("http", "https") or not host or port == 0 or " " in url or not url.isprintable():
        raise wrong
    path = re.sub(r"/(chat/completions|completions|models)$", "", parts.path.rstrip("/"))
    return f"{parts.scheme}://{parts.netloc}{path}{'' if re.search(r'/v[0-9]', path) else '/v1'}"
