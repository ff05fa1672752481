"""A job's files: OUT with its finished rows, OUT.errors with its failed ones, and OUT.job with its settings.

OUT alone says what is done, so no crash can leave two files at odds. Each of its rows holds a digest of the input
row that it came from, so it is known to belong to an input even after other rows of that have been fixed.
"""

import hashlib
import os
from array import array
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self, TypeVar

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct

from localchat.errors import BusyError, InputError, StorageError, UsageError
from localchat.jobs.rows import Json, Row
from localchat.models.files import write_atomically
from localchat.server.rpc import encode_line
from localchat.server.state import writing_state

T = TypeVar("T")

VERSION = 1
_MAX_STATE_BYTES = 2**24


class _State(Struct):
    version: int
    settings: Json = {}


class _Finished(Struct):
    row: int
    digest: str


class Journal:
    def __init__(self, out: Path, inputs: Sequence[Path]) -> None:
        self.out = out
        self.errors, self._state = (out.parent / f"{out.name}.{suffix}" for suffix in ("errors", "job"))
        self._inputs = inputs
        self._files = ExitStack()
        self._stored: Json | None = None  # the settings of the rows that are finished
        self._whole_bytes = 0
        self._out: BinaryIO | None = None
        self._errors: BinaryIO | None = None

    def __enter__(self) -> Self:
        if str(self.out) == "-" or (self.out.exists() and not self.out.is_file()):
            raise UsageError(f"{self.out} is not a file, and a job needs one to resume from.", "Give -o a file's name.")
        if not self.out.parent.is_dir():
            raise UsageError(f"There is no folder {self.out.parent}.", "Make it, or give -o another place.")
        for own in (self.out, self.errors, self._state):
            if own.exists() and any(path.exists() and path.samefile(own) for path in self._inputs):
                raise UsageError(f"{own} is the input, and the job would write over it.", "Give -o another name.")
        name = hashlib.sha256(os.fsencode(os.path.normcase(self.out.resolve()))).hexdigest()[:16]
        with writing_state() as state:
            (state / "jobs").mkdir(exist_ok=True)
            try:
                self._files.enter_context(FileLock(state / "jobs" / f"{name}.lock", timeout=0))
            except Timeout:
                raise BusyError(
                    f"Another job is writing {self.out}.", "Wait for it, or give -o another name."
                ) from None
        return self

    def __exit__(self, *_: object) -> None:
        if self._out:
            with suppress(OSError):
                os.fsync(self._out.fileno())
        self._files.close()

    def recover(self, pending: "array[int]", settings: Json) -> int:
        """`pending` holds each input row's digest. Zero those that are finished, and say how many. Writes nothing."""
        state = self._read_state()
        if state is None:
            for path in (self.out, self.errors):
                if path.exists() and path.stat().st_size:
                    raise self._cannot_resume(f"{path} is there already, with no {self._state.name} beside it", path)
            return 0
        finished = 0
        for line in self._lines():
            if not finished:
                self._stored = state.settings
                self._compare(settings)
            try:
                row = msgspec.json.decode(line, type=_Finished)
            except (ValueError, RecursionError):
                raise self._cannot_resume(f"Line {finished + 1} of {self.out} is not a row of this job") from None
            if not 0 < row.row < len(pending) or row.digest != f"{pending[row.row]:016x}":
                raise self._cannot_resume(f"{self.out} belongs to another input: they differ at row {row.row}")
            pending[row.row] = 0
            finished += 1
            self._whole_bytes += len(line)
        return finished

    def begin(self, settings: Json) -> None:
        """With all the settings, among them those that were known only once the model had loaded."""
        self._compare(settings)
        with _writing(self.out):
            if self._stored is None:
                write_atomically(self._state, msgspec.json.format(encode_line(_State(VERSION, settings))) + b"\n")
            self._out = self._files.enter_context(self.out.open("ab", buffering=0))
            self._out.truncate(self._whole_bytes)  # a row that a crash cut short
        self.errors.unlink(missing_ok=True)  # they are all tried again

    def finish(self, row: Row, result: Json) -> None:
        assert self._out
        with _writing(self.out):
            _append(self._out, {"row": row.number, **result, "digest": f"{row.digest():016x}"})

    def fail(self, row: Row, failure: Json) -> None:
        with _writing(self.errors):
            self._errors = self._errors or self._files.enter_context(self.errors.open("ab", buffering=0))
            _append(self._errors, {"row": row.number, "place": row.place, **failure})

    def results(self, kind: type[T]) -> Iterator[T]:
        try:
            yield from map(msgspec.json.Decoder(kind).decode, self._lines())
        except ValueError as error:
            raise self._cannot_resume(f"A row of {self.out} has been changed ({error})") from None

    def _lines(self) -> Iterator[bytes]:
        with suppress(FileNotFoundError), self.out.open("rb") as file:
            for line in file:
                # What a crash leaves is the start of a row, or zeros. Anything else is for `recover` to refuse.
                if line.endswith(b"\n") or not b'{"row":'.startswith(line[:7].rstrip(b"\0")):
                    yield line

    def _read_state(self) -> _State | None:
        try:
            with self._state.open("rb") as file:
                state = msgspec.json.decode(file.read(_MAX_STATE_BYTES), type=_State)
        except FileNotFoundError:
            return None
        except (ValueError, RecursionError):
            raise self._cannot_resume(f"{self._state} does not hold a job's settings", self._state) from None
        if state.version > VERSION:
            raise StorageError(f"{self.out} was started by a newer localchat.", "Upgrade localchat to resume it.")
        return state

    def _compare(self, settings: Json) -> None:
        if self._stored is None:
            return
        for name, value in msgspec.json.decode(encode_line(settings)).items():
            if value != (old := self._stored.get(name)):
                raise self._cannot_resume(
                    f"{self.out} was made with other settings: {name} was {_shown(old)}, and is now {_shown(value)}"
                )

    def _cannot_resume(self, problem: str, path: Path | None = None) -> InputError:
        return InputError(f"{problem}. Nothing was changed.", f"Give -o another name, or remove {path or self.out}.")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write {path}: {error.strerror}.", "Check the free space and permissions there."
        ) from None


def _append(file: BinaryIO, value: Json) -> None:
    data = memoryview(encode_line(value))
    while data:
        data = data[file.write(data) :]


def _shown(value: object) -> str:
    text = "not set" if value is None else msgspec.json.encode(value).decode()
    return text if len(text) <= 200 else f"{text[:200]}..."
