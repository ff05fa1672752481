"""Careful reads and writes of the small files around a model."""

import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from localchat.errors import ModelError
from localchat.models.gguf_header import FormatError

MAX_JSON_BYTES = 64 * 2**20
_LFS_POINTER = b"version https://git-lfs"


@contextmanager
def opened(path: Path) -> Iterator[tuple[BinaryIO, int]]:
    """One of a model's files, and its size. Whatever is wrong with it becomes a ModelError that names it."""
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            raise FormatError("is not a file" if path.exists() else "is missing")
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
            if start == _LFS_POINTER:
                raise ModelError(
                    f"{path} is a Git LFS pointer, not the file itself.", "Run `git lfs pull` in its folder."
                )
            if not start:
                raise FormatError("is empty")
            file.seek(0)
            yield file, os.fstat(file.fileno()).st_size
    except FormatError as error:
        raise error.for_file(path, "Download or copy it again.") from None
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.", "Check its permissions.") from None


def read_json(path: Path) -> dict[str, Any]:
    with opened(path) as (file, size):
        if size > MAX_JSON_BYTES:
            raise FormatError("is over 64 MiB, too large for what it should hold")
        return parse_json(file.read())


def parse_json(data: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(data, type=dict[str, Any])
    except (ValueError, RecursionError):
        pass
    import json  # slower, but it takes byte order marks, and the Infinity and NaN that transformers can write

    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"is not valid JSON ({error})") from None
    if not isinstance(value, dict):
        raise FormatError("is not a JSON object")
    return value


def is_inside(relative: str) -> bool:
    """Whether a name from a stranger's file stays under the folder that it is joined to, on every system."""
    parts = relative.split("/")
    return not any(part in ("", ".", "..") for part in parts) and not any(char in relative for char in "\\:\0")


def write_atomically(path: Path, data: bytes, mode: int | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            if mode is not None:
                temporary.chmod(mode)
            file.write(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def file_crc(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            crc = zlib.crc32(block, crc)
    return crc


def delete_tree(path: Path) -> None:
    """A file, or a folder with all that it holds."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def children(folder: Path) -> list[Path]:
    """Empty where the folder is absent or closed to us."""
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def files_under(folder: Path) -> list[str]:
    """Relative, with forward slashes."""
    return [Path(parent, name).relative_to(folder).as_posix() for parent, _, names in os.walk(folder) for name in names]
