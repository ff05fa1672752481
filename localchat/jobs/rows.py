"""The rows of JSONL files and JSON arrays, read one at a time however large the file."""

import hashlib
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import msgspec

from localchat.documents.decoding import SAMPLE_BYTES, encoding_of
from localchat.documents.errors import UnreadableError, reading
from localchat.documents.formats import refuse_by_signature
from localchat.errors import InputError, StorageError
from localchat.messages import MAX_INPUT_BYTES
from localchat.text import well_formed

Json = dict[str, Any]

_BLOCK = 2**20
_BLANK = " \t\n\0\x1a\ufeff"  # with what old editors and joined files leave at a line's ends
_UNDECODED = re.compile("[\udc80-\udcff]")
# An array of objects, or an object laid out over several lines.
_MULTILINE = re.compile(r"\s*(?:\[\s*[{\]]|\{[ \t]*\n\s*\")")
_BETWEEN = re.compile(f"[{_BLANK},\\[\\]]*")
_scan = json.JSONDecoder(strict=False).raw_decode


class Row(NamedTuple):
    number: int  # its line, or its place in an array, counting on from file to file
    place: str  # for a person to find it
    text: str

    def digest(self) -> int:
        """Never 0."""
        return int.from_bytes(hashlib.blake2b(self.text.encode(errors="replace"), digest_size=8).digest()) or 1

    def parse(self) -> Json:
        try:
            value = msgspec.json.decode(self.text)
        except (ValueError, RecursionError):
            value = self._parse_loosely()
        if not isinstance(value, dict):
            raise InputError("It is not a JSON object.", 'Write it as {"name": value, ...}.')
        return value

    def _parse_loosely(self) -> Any:
        """Python writes NaN, JavaScript half an emoji, and people a raw tab or a comma after the object."""
        try:
            value = json.loads(self.text.removesuffix(","), strict=False, parse_constant=lambda _: None)
            return msgspec.json.decode(well_formed(json.dumps(value, ensure_ascii=False)))
        except json.JSONDecodeError as error:
            cause = f"It is not valid JSON: {_json_error(error)} column {error.colno:,}."
            raise InputError(cause, "Write one JSON object on each line.") from None
        except (ValueError, RecursionError):
            raise InputError("Its JSON nests too deeply, or has a number too large to read.", "Fix it.") from None


class InputFiles:
    """Input files that can be read again and again. What can be read only once, such as stdin, is copied first."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._copies: dict[str, IO[bytes]] = {}
        self._files = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as files:
            for name in dict.fromkeys(self._names):
                with reading(_shown(name)):
                    if name == "-" or not Path(name).is_file():
                        self._copies[name] = files.enter_context(_copied(name))
            self._files = files.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    @property
    def paths(self) -> list[Path]:
        return [Path(name) for name in self._names if name != "-"]

    @property
    def folder(self) -> Path:
        """The first file's, where the relative paths in its rows start. For stdin or a pipe, the current one."""
        name = self._names[0]
        return Path() if name in self._copies or name.startswith("/dev/") else Path(name).parent

    def __iter__(self) -> Iterator[Row]:
        before = 0
        for name in self._names:
            shown, number = _shown(name), 0
            with reading(shown), self._open(name) as file:
                for number, line, text in _records(file):
                    yield Row(before + number, f"{shown}, line {line}", text)
            before += number

    def _open(self, name: str) -> IO[bytes]:
        if name in self._copies:
            return open(self._copies[name].fileno(), "rb", closefd=False)
        return Path(name).open("rb")


def _shown(name: str) -> str:
    return "stdin" if name == "-" else well_formed(name)


def _copied(name: str) -> IO[bytes]:
    with open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as stream:
        start = stream.read(SAMPLE_BYTES)
        refuse_by_signature(start)
        encoding_of(start)  # a device that never ends is not text
        try:
            with ExitStack() as on_failure:
                copy = on_failure.enter_context(tempfile.TemporaryFile())
                copy.write(start)
                shutil.copyfileobj(stream, copy)
                copy.flush()
                on_failure.pop_all()
        except OSError as error:
            raise StorageError(
                f"Cannot keep a temporary copy of {_shown(name)}: {error.strerror}.",
                "Give the input as a file, or set TMPDIR to a folder with more room.",
            ) from None
    return copy


def _records(file: IO[bytes]) -> Iterator[tuple[int, int, str]]:
    """Each record's number, line and text."""
    file.seek(0)
    sample = file.read(SAMPLE_BYTES)
    file.seek(0)
    refuse_by_signature(sample)
    encoding = encoding_of(sample)
    # In what is not UTF-16 or UTF-32, each record is decoded by itself: files get joined, and edited in other programs.
    wide = encoding.startswith(("utf-16", "utf-32"))
    errors = "replace" if wide else "surrogateescape"
    with open(file.fileno(), encoding=encoding if wide else "utf-8-sig", errors=errors, closefd=False) as text:
        text.seek(0)
        multiline = _MULTILINE.match(text.read(SAMPLE_BYTES))
        text.seek(0)
        for number, line, record in _values(text) if multiline else _lines(text):
            yield number, line, record if record.isascii() else _decoded(record, encoding)


def _decoded(record: str, likely: str) -> str:
    if not _UNDECODED.search(record):
        return record
    data = record.encode(errors="surrogateescape")
    try:
        return data.decode(encoding_of(data) if likely.startswith(("utf", "ascii")) else likely, "replace")
    except UnreadableError:
        return well_formed(record)


def _lines(text: IO[str]) -> Iterator[tuple[int, int, str]]:
    number = 0
    while line := text.readline(MAX_INPUT_BYTES + 2):
        number += 1
        if len(line) > MAX_INPUT_BYTES + 1:
            raise _too_long(number)
        if record := line.strip(_BLANK):
            yield number, number, record


def _values(text: IO[str]) -> Iterator[tuple[int, int, str]]:
    buffer, at, number, line = "", 0, 0, 1
    while True:
        between = _BETWEEN.match(buffer, at)
        start = between.end() if between else at
        line, at = line + buffer.count("\n", at, start), start
        try:
            end = _scan(buffer, at)[1]
        except json.JSONDecodeError as error:
            # Either the value runs on past the buffer, or it is broken.
            unfinished = error.msg.startswith("Unterminated") or error.pos > len(buffer) - 16
            if unfinished and len(buffer) - at > MAX_INPUT_BYTES:
                raise _too_long(line) from None
            if unfinished and (more := text.read(max(_BLOCK, len(buffer) - at))):
                buffer, at = buffer[at:] + more, 0
                continue
            if at == len(buffer):
                return
            line += buffer.count("\n", at, error.pos)
            raise UnreadableError(f"it is not valid JSON: {_json_error(error)} line {line}", "Fix that line.") from None
        except (ValueError, RecursionError):
            raise UnreadableError(
                f"line {line} nests too deeply, or has too large a number", "Fix that line."
            ) from None
        number += 1
        yield number, line, buffer[at:end]
        line, at = line + buffer.count("\n", at, end), end


def _json_error(error: json.JSONDecodeError) -> str:
    return f"{error.msg[0].lower()}{error.msg[1:].removesuffix(' at')} at"


def _too_long(line: int) -> UnreadableError:
    return UnreadableError(f"the row at line {line} is over the limit of {MAX_INPUT_BYTES >> 20} MiB", "Split it up.")
