"""Whether the kernels passed their check on each model, kept so that it is made once. Cheap to import."""

import zlib
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from localchat import hardware
from localchat.backends.kernels.library import Kernels
from localchat.config import folder
from localchat.messages import ModelSpec


class Verdict(Struct, frozen=True):
    model: str
    path: str
    stamp: str  # of the weights, the kernels and the CPU. When one changes, the check is made again
    checked: bool = False  # False while the check runs, or if it was interrupted
    failure: str = ""  # why the stock kernels are used instead, as a clause

    @classmethod
    def pending(cls, model: ModelSpec, kernels: Kernels) -> "Verdict":
        return cls(model.id, model.path, _stamp(model.path, kernels))

    def save(self) -> None:
        with suppress(OSError):
            verdicts_folder().mkdir(parents=True, exist_ok=True)
            _file(self.path).write_bytes(msgspec.json.encode(self))


def verdicts_folder() -> Path:
    return folder("state") / "kernels"


def find_verdict(model: ModelSpec, kernels: Kernels) -> Verdict | None:
    return _current(_file(model.path), kernels)


def failures(kernels: Kernels) -> list[Verdict]:
    found = (_current(file, kernels) for file in sorted(verdicts_folder().glob("*.json")))
    return [verdict for verdict in found if verdict and verdict.failure]


def note_crash(model: ModelSpec, how: str) -> bool:
    """Keep the kernels from a model whose process crashed. False if they were not in use."""
    verdict = _read(_file(model.path))
    if verdict is None or verdict.failure:
        return False
    structs.replace(verdict, checked=True, failure=f"its process crashed with {how} while it used them").save()
    return True


def _file(model_path: str) -> Path:
    return verdicts_folder() / f"{zlib.crc32(ascii(model_path).encode()):08x}.json"


def _read(file: Path) -> Verdict | None:
    with suppress(OSError, ValueError):
        return msgspec.json.decode(file.read_bytes(), type=Verdict)
    return None


def _current(file: Path, kernels: Kernels) -> Verdict | None:
    with suppress(OSError):  # the model has gone
        if (verdict := _read(file)) and verdict.checked and verdict.stamp == _stamp(verdict.path, kernels):
            return verdict
    return None


def _stamp(model_path: str, kernels: Kernels) -> str:
    weights = Path(model_path).stat()
    return f"{weights.st_size} {weights.st_mtime_ns} {zlib.crc32(kernels.path.read_bytes())} {hardware.cpu_name()}"
