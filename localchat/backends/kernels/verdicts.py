"""Whether the kernels passed their check on each model, kept so that it is made once. Cheap to import."""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from localchat import __version__, hardware
from localchat.backends.kernels.library import Kernels
from localchat.backends.signature import model_signature
from localchat.config import folder
from localchat.messages import ModelSpec


class Verdict(Struct, frozen=True):
    model: str
    path: str
    stamp: str  # of the weights, localchat and the CPU. When one changes, the check is made again
    checked: bool = False  # False while the check runs, or if it did not get to its end
    failure: str = ""  # why the stock kernels are used instead, as a clause

    @classmethod
    def pending(cls, model: ModelSpec, kernels: Kernels) -> "Verdict":
        return cls(model.id, model.path, _stamp(model.signature or model_signature(model.path), kernels))

    def save(self) -> None:
        with suppress(OSError):
            verdicts_folder().mkdir(parents=True, exist_ok=True)
            _file(self.path).write_bytes(msgspec.json.encode(self))


def verdicts_folder() -> Path:
    return folder("state") / "kernels"


def find_verdict(model: ModelSpec, kernels: Kernels) -> Verdict | None:
    verdict = _current(_file(model.path), kernels)
    return verdict if verdict and verdict.checked else None


def failures(kernels: Kernels) -> list[Verdict]:
    found = (_current(file, kernels) for file in sorted(verdicts_folder().glob("*.json")))
    return [verdict for verdict in found if verdict and verdict.failure]


def note_crash(models: Iterable[ModelSpec], how: str, only_unchecked: bool = False) -> bool:
    """Turn the kernels off for one of a crashed worker's models: the one being checked, or else the first to use them.

    False if none used them.
    """
    in_use = [verdict for model in models if (verdict := _read(_file(model.path))) and not verdict.failure]
    in_use = [verdict for verdict in in_use if not (only_unchecked and verdict.checked)]
    if suspect := min(in_use, key=lambda verdict: verdict.checked, default=None):
        structs.replace(suspect, checked=True, failure=f"its process crashed with {how} while it used them").save()
    return bool(in_use)


def _file(model_path: str) -> Path:
    return verdicts_folder() / f"{zlib.crc32(ascii(model_path).encode()):08x}.json"


def _read(file: Path) -> Verdict | None:
    with suppress(OSError, ValueError):
        return msgspec.json.decode(file.read_bytes(), type=Verdict)
    return None


def _current(file: Path, kernels: Kernels) -> Verdict | None:
    with suppress(OSError):  # the kernels have gone
        if (verdict := _read(file)) and verdict.stamp == _stamp(model_signature(verdict.path), kernels):
            return verdict
    return None


def _stamp(signature: str, kernels: Kernels) -> str:
    return f"{signature} {__version__} {zlib.crc32(kernels.path.read_bytes())} {hardware.cpu_name()}"
