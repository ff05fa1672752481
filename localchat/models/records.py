"""What localchat keeps about each model that it fetched or made: a folder with record.json, and any weights."""

import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType, structs

from localchat.backends.signature import model_files, model_signature
from localchat.config import folder
from localchat.errors import StorageError
from localchat.models.files import children, file_crc, write_atomically

VERSION = 1
RECORD = "record.json"
Source = Literal["downloaded", "quantized", "Hugging Face cache", "LM Studio", "Ollama", "path"]


class QuantQuality(Struct, frozen=True):
    """How far quantized weights are from their original."""

    kl: float
    top1: float


class Record(Struct, frozen=True):
    id: str
    path: str  # on disk, relative where the weights are beside the record, so that the store can be moved
    source: Source
    origin: str = ""  # the commit that it came from, or a fingerprint of the folder
    original_size: int | None = None
    quality: QuantQuality | None = None
    version: int = VERSION
    vision: bool | UnsetType = UNSET  # whether its source had vision weights for it. Older records do not say

    @property
    def is_own(self) -> bool:
        return self.source in ("downloaded", "quantized")


class _SeenFolder(Struct):
    signature: str
    checksum: str
    first_checksum: str
    first_sizes_and_dates: str


class _Versioned(Struct):
    version: int


def record_folder(model_id: str) -> Path:
    readable = re.sub(r"[^a-z0-9_.]+", "-", model_id.lower())[-48:].strip("-.")
    return folder("data") / "models" / f"{readable}-{zlib.crc32(model_id.encode(errors='replace')):08x}"


def read_record(place: Path) -> Record | None:
    """None where there is none, or it is too damaged to read: pulling the model again writes a new one."""
    try:
        data = (place / RECORD).read_bytes()
        if msgspec.json.decode(data, type=_Versioned).version > VERSION:
            raise StorageError(f"{place / RECORD} was written by a newer localchat.", "Upgrade to use or replace it.")
        record = msgspec.json.decode(data, type=Record)
    except (OSError, ValueError, RecursionError):
        return None
    return structs.replace(record, path=str(place / record.path))


def read_records() -> list[Record]:
    """Leaves out those of a newer localchat."""
    records = []
    for place in children(folder("data") / "models"):
        try:
            records.append(read_record(place))
        except StorageError:
            continue
    return [record for record in records if record]


def write_record(record: Record) -> None:
    place, path = record_folder(record.id), Path(record.path)
    if path.is_relative_to(place):
        record = structs.replace(record, path=path.relative_to(place).as_posix())
    write_atomically(place / RECORD, msgspec.json.format(msgspec.json.encode(record)))


def fingerprint(source: Path) -> str:
    """A checksum of a folder's weights, tokenizer and settings. They are read only when their signature has changed.

    Older records have a fingerprint of sizes and dates. While one does, it stands for the content that was first seen.
    """
    if not (signature := model_signature(source)):
        return _sizes_and_dates(source)
    note, seen = folder("state") / "fingerprints" / f"{zlib.crc32(bytes(source)):08x}.json", None
    with suppress(OSError, ValueError):
        seen = msgspec.json.decode(note.read_bytes(), type=_SeenFolder)
    if seen is None or seen.signature != signature:
        checksum = _checksum(source)
        first = (seen.first_checksum, seen.first_sizes_and_dates) if seen else (checksum, _sizes_and_dates(source))
        seen = _SeenFolder(signature, checksum, *first)
        with suppress(OSError):
            write_atomically(note, msgspec.json.encode(seen))
    older = seen.first_sizes_and_dates
    if seen.checksum == seen.first_checksum and any(record.origin == older for record in read_records()):
        return older
    return seen.checksum


def _sizes_and_dates(source: Path) -> str:
    files = [child for child in children(source) if child.suffix in (".safetensors", ".json", ".jinja", ".model")]
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()]
    return f"{zlib.crc32(ascii(stamps).encode()):08x}"


def _checksum(source: Path) -> str:
    return f"{zlib.crc32(ascii([(file.name, file_crc(file)) for file in model_files(source)]).encode()):08x}"
