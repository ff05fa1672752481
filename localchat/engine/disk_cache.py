"""The KV caches of saved chats, kept on disk. Whatever is wrong with an entry, it is only a miss."""

import hashlib
import os
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from localchat import __version__
from localchat.backends.base import Backend
from localchat.backends.signature import model_signature
from localchat.config import disk_cache_folder
from localchat.engine.checkpoints import for_disk
from localchat.engine.slot import Contents
from localchat.messages import ModelSpec, SavedChat
from localchat.models.files import file_crc

_MIN_TOKENS = 32


class DiskCacheEntry(Struct):
    contents: Contents
    state_crc: int
    signature: str  # of the model's files


class DiskCache:
    def __init__(self, backend: Backend, model: ModelSpec, settings: str) -> None:
        """`settings` is whatever else the state depends on."""
        self._backend = backend
        self._signature = model.signature or model_signature(model.path)
        self._key = hashlib.sha256(ascii((__version__, model.path, settings)).encode()).hexdigest()[:24]

    @staticmethod
    def expect(chat: SavedChat) -> None:
        """Make the chat's folder now. Writing never does, so a chat that was deleted meanwhile stays deleted."""
        with suppress(OSError):
            disk_cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            disk_cache_folder(chat.id).mkdir(mode=0o700, exist_ok=True)

    def find(self, chat: SavedChat) -> DiskCacheEntry | None:
        with suppress(OSError, ValueError):
            data = memoryview(self._path(chat, "index").read_bytes())
            if zlib.crc32(data[4:]).to_bytes(4) == data[:4]:
                entry = msgspec.msgpack.decode(data[4:], type=DiskCacheEntry)
                if entry.signature == self._signature:
                    return entry
                _remove(self._path(chat, "state"))
        return None

    def load(self, chat: SavedChat, entry: DiskCacheEntry, sequence: int) -> bool:
        state = self._path(chat, "state")
        with suppress(OSError):
            if file_crc(state) == entry.state_crc:
                state.touch()
                return self._backend.load(sequence, state)
        return False

    def save(self, chat: SavedChat, contents: Contents, sequence: int) -> None:
        state, index = self._path(chat, "state"), self._path(chat, "index")
        if len(contents.tokens) < _MIN_TOKENS:
            return
        try:
            for path in (index, state):
                path.unlink(missing_ok=True)
                path.touch(mode=0o600)
            self._backend.save(sequence, state)
            data = msgspec.msgpack.encode(DiskCacheEntry(for_disk(contents), file_crc(state), self._signature))
            with index.open("wb") as file:
                file.writelines((zlib.crc32(data).to_bytes(4), data))
        except OSError:
            _remove(state)
        with suppress(OSError):
            _trim(chat.disk_cache_bytes)

    def _path(self, chat: SavedChat, kind: str) -> Path:
        return disk_cache_folder(chat.id) / f"{self._key}.{kind}"


def _trim(cap: int) -> None:
    """Keep the most recently used entries that fit."""
    for state in sorted(disk_cache_folder().glob("*/*.state"), key=os.path.getmtime, reverse=True):
        size = sum(path.stat().st_size for path in state.parent.glob(f"{state.stem}.*"))
        if size <= cap:
            cap -= size
        else:
            _remove(state)


def _remove(state: Path) -> None:
    for path in (state.with_suffix(".index"), state):
        with suppress(OSError):
            path.unlink()
