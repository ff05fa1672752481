"""Finds the JSON to import in a file, stdin, a zip or a folder."""

import io
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Literal

from msgspec import Struct

from localchat.chats.export import MAX_IMPORT_BYTES
from localchat.chats.importing.pictures import Pictures
from localchat.chats.importing.report import ImportReport
from localchat.documents.decoding import decode
from localchat.documents.errors import UnreadableError, reading
from localchat.messages import MAX_INPUT_BYTES
from localchat.text import well_formed

FORMAT_HINT = (
    "Give an export from ChatGPT, Claude, Open WebUI or `localchat chats export --format json`, "
    "or a JSON list of OpenAI messages."
)
_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
_EXPORT_NAME = re.compile(r"(conversations|chat-export|all-chats-export).*\.json", re.IGNORECASE)
_INNER_ZIP_NAME = re.compile(r"conversations.*\.zip", re.IGNORECASE)  # OpenAI's privacy portal zips the zips
_EXPORT_KEYS = re.compile(rb'"(mapping|current_node|chat_messages|chat|history)"\s*:|"format"\s*:\s*"localchat"')
_PEEK_BYTES = 2**14
_UNPACK_HINT = "Unpack it, and import the folder."


class ExportFile(Struct, frozen=True):
    name: str
    text: str
    # "given" by the user; or in a zip or a folder, where it is "named" as exports are, or "guessed" from its first keys
    found: Literal["given", "named", "guessed"] = "given"
    pictures: Pictures | None = None  # of its zip or folder. They can be read until the next file is asked for


def sources(path: str, report: ImportReport) -> Iterator[ExportFile]:
    """`-` is stdin. One file's text is held at a time."""
    name = well_formed(path)
    with reading(name):
        if path == "-":
            yield from _in_file(sys.stdin.buffer, name, report)
        elif path and Path(path).is_dir():
            yield from _in_folder(Path(path), report)
        else:
            with open(path, "rb") as file:  # noqa: PTH123 (Path takes "" for ".")
                yield from _in_file(file, name, report)


def _in_file(file: IO[bytes], name: str, report: ImportReport) -> Iterator[ExportFile]:
    start = file.read(4)
    if start not in _ZIP_SIGNATURES:
        yield ExportFile(name, _decoded(_read_all(file, start, _size(file))))
    else:  # the pictures in a zip may take it far past the limit, and are read one at a time
        yield from _in_zip(file if file.seekable() else io.BytesIO(_read_all(file, start)), name, report)


def _in_folder(root: Path, report: ImportReport) -> Iterator[ExportFile]:
    pictures = Pictures(report)
    for path in sorted(filter(Path.is_file, root.rglob("file[-_]*"))):
        pictures.offer(well_formed(path.name), partial(_read_picture, path))
    for folder, folders, files in os.walk(root, onerror=_raise):
        folders[:] = sorted(name for name in folders if not _is_litter(name))
        for path in sorted(Path(folder, name) for name in files if not _is_litter(name)):
            name = well_formed(str(path))
            if not path.is_file() or not (_is_json(path.name) or _INNER_ZIP_NAME.fullmatch(path.name)):
                report.other_files.append(well_formed(path.name))
                continue
            with reading(name), path.open("rb") as file:
                if not _is_json(path.name):
                    yield from _in_zip(file, name, report)
                elif _may_be_export(path.name, file):
                    file.seek(0)
                    yield _member(name, path.name, _read_all(file, size=_size(file)), pictures)
                else:
                    report.other_files.append(well_formed(path.name))


def _in_zip(
    file: IO[bytes], name: str, report: ImportReport, unpacked: int = 0, outer: bool = True
) -> Generator[ExportFile, None, int]:
    """Returns the bytes `unpacked` so far, as the zips inside a zip share its limit."""
    with _zip_errors(), zipfile.ZipFile(file) as archive:
        chosen = _chosen_entries(archive, report, with_zips=outer)
        # zipfile gives no more of an entry than its stated size, so a false one ends as a wrong checksum.
        if (unpacked := unpacked + sum(entry.file_size for entry, _ in chosen)) > MAX_IMPORT_BYTES:
            raise UnreadableError("its chats unpack to over the import limit of 1 GiB", _UNPACK_HINT)
        pictures = Pictures(report)
        for entry in archive.infolist():
            pictures.offer(_path_of(entry).name, partial(_unpack_picture, archive, entry))
        for entry, path in chosen:
            inner = f"{name}/{path}"
            with reading(inner), _zip_errors(), _open_entry(archive, entry) as member:
                if _is_json(path.name):
                    yield _member(inner, path.name, _read_all(member), pictures)
                else:
                    unpacked = yield from _in_zip(io.BytesIO(_read_all(member)), inner, report, unpacked, outer=False)
    return unpacked


def _chosen_entries(
    archive: zipfile.ZipFile, report: ImportReport, with_zips: bool
) -> list[tuple[zipfile.ZipInfo, PurePosixPath]]:
    chosen = []
    for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
        path = _path_of(entry)
        if entry.filename.endswith("/") or any(map(_is_litter, path.parts)):
            continue
        wanted = bool(with_zips and _INNER_ZIP_NAME.fullmatch(path.name))
        if _is_json(path.name):
            with _open_entry(archive, entry) as member:
                wanted = _may_be_export(path.name, member)
        if wanted:
            chosen.append((entry, path))
        else:
            report.other_files.append(path.name)
    return chosen


def _path_of(entry: zipfile.ZipInfo) -> PurePosixPath:
    return PurePosixPath(entry.filename.replace("\\", "/"))


def _read_picture(path: Path) -> bytes:
    with reading(path.name), path.open("rb") as file:
        return file.read(MAX_INPUT_BYTES + 1)


def _unpack_picture(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    with _zip_errors(), _open_entry(archive, entry) as file:
        return file.read(MAX_INPUT_BYTES + 1)


def _open_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    if entry.flag_bits & 1:
        raise UnreadableError("it is locked with a password", _UNPACK_HINT)
    # zipfile inflates the other methods with no bound on memory, or not at all.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UnreadableError("it is compressed by a method other than Deflate", _UNPACK_HINT)
    return archive.open(entry)


@contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError, OSError):
        raise UnreadableError("the zip is damaged or cut short", "Download the export again.") from None


def _may_be_export(file_name: str, file: IO[bytes]) -> bool:
    """By its name, or else by its first keys. Without its zeros, UTF-16 matches too."""
    return bool(_EXPORT_NAME.fullmatch(file_name) or _EXPORT_KEYS.search(file.read(_PEEK_BYTES).replace(b"\0", b"")))


def _member(name: str, file_name: str, data: bytes, pictures: Pictures) -> ExportFile:
    return ExportFile(name, _decoded(data), "named" if _EXPORT_NAME.fullmatch(file_name) else "guessed", pictures)


def _is_json(file_name: str) -> bool:
    return file_name.lower().endswith((".json", ".jsonl"))


def _is_litter(name: str) -> bool:
    """macOS adds a `._conversations.json` beside each file, or under `__MACOSX`."""
    return name == "__MACOSX" or name.startswith(("._", ".DS_Store"))


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _read_all(file: IO[bytes], start: bytes = b"", size: int = 0) -> bytes:
    data = bytearray(start)
    # One large read would reserve the whole limit, whatever the file's size.
    while max(size, len(data)) <= MAX_IMPORT_BYTES:
        if not (block := file.read(2**20)):
            return bytes(data)
        data += block
    raise UnreadableError("it is over the import limit of 1 GiB", "Export fewer chats at a time.")


def _decoded(data: bytes) -> str:
    try:
        return decode(data)
    except UnreadableError as error:  # its hint is for attachments
        raise UnreadableError(error.cause, f"{FORMAT_HINT} Unpack any archive but a zip first.") from None


def _raise(error: OSError) -> None:
    raise error
