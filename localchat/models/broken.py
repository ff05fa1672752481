"""Which models failed their self-test, and why. A mark lasts until the model passes or its files change."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from localchat.backends.signature import model_signature
from localchat.config import folder
from localchat.errors import StorageError, UsageError, cause_of, ran_out_of_memory
from localchat.messages import ModelSpec
from localchat.models.files import write_atomically

_NOT_THE_MODELS = (ImportError, OSError, StorageError, UsageError)


class _Mark(Struct):
    signature: str
    reason: str


def why_broken(path: str) -> str | None:
    """For the weights at `path`, in whole sentences. None if they have not failed."""
    with suppress(OSError, ValueError):
        mark = msgspec.json.decode(_file(path).read_bytes(), type=_Mark)
        if mark.signature == model_signature(path):
            return mark.reason
    return None


def mark_broken(model: ModelSpec, reason: str) -> None:
    mark = _Mark(model.signature or model_signature(model.path), reason.encode(errors="replace").decode())
    with suppress(OSError):
        write_atomically(_file(model.path), msgspec.json.encode(mark))


@contextmanager
def recording_self_test(model: ModelSpec, decisive: bool) -> Iterator[None]:
    """Around one try to load and test a model. Only the last try on the CPU is `decisive`: a GPU may be at fault."""
    try:
        yield
    except Exception as error:
        if decisive and not _is_the_machines(error):
            mark_broken(model, cause_of(error))
        raise
    with suppress(OSError):
        _file(model.path).unlink()


def _is_the_machines(error: BaseException | None) -> bool:
    if error is None:
        return False
    return ran_out_of_memory(error) or isinstance(error, _NOT_THE_MODELS) or _is_the_machines(error.__cause__)


def _file(path: str) -> Path:
    return folder("state") / "broken" / f"{zlib.crc32(bytes(Path(path).resolve())):08x}.json"
