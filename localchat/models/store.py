"""Every model on this machine: those that localchat fetched or made, and those that other programs keep."""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from localchat.errors import ModelError
from localchat.messages import ModelSpec
from localchat.models.broken import why_broken
from localchat.models.external import external_records
from localchat.models.records import Record, Source, read_records
from localchat.models.vision import VisionWeights, find_vision
from localchat.models.weights import Weights, examine


class Installed(Struct, frozen=True):
    record: Record
    weights: Weights

    @classmethod
    def of(cls, record: Record) -> "Installed":
        return cls(record, examine(Path(record.path)))

    @property
    def spec(self) -> ModelSpec:
        return self.weights.spec(self.record.id)

    @property
    def vision(self) -> VisionWeights | None:
        return find_vision(self.weights)

    @property
    def size(self) -> int:
        """With its vision weights, which a full-size model has among the others."""
        vision = self.vision if self.weights.quant != "full" else None
        return self.weights.size + (vision.size if vision else 0)

    @property
    def max_window(self) -> int:
        return self.weights.shape.max_window

    @property
    def source(self) -> Source:
        return self.record.source

    @property
    def broken(self) -> ModelError | None:
        """Why it failed its last self-test, and what to do about it."""
        if (reason := why_broken(self.weights.path)) is None:
            return None
        fix = f"Get it again with `localchat pull {self.record.id}`" if self.record.is_own else "Replace its files"
        return ModelError(reason, f"{fix}, or choose another model with `localchat search`.")


class Damaged(Struct, frozen=True):
    record: Record
    error: ModelError


def installed() -> list[Installed]:
    """Those whose files are whole, sorted by id."""
    return sorted(examine_records(candidates())[0], key=lambda model: model.record.id.casefold())


def candidates() -> list[Record]:
    return [*own_records(), *external_records()]


def own_records() -> list[Record]:
    """A download that the user has since deleted from the Hugging Face cache is gone, not damaged."""
    return [record for record in read_records() if record.source == "quantized" or os.path.lexists(record.path)]


def examine_records(records: Iterable[Record]) -> tuple[list[Installed], list[Damaged]]:
    """Sorts candidates into whole and damaged. Of those that share an id or a path, the first whole one counts."""
    whole: dict[str, Installed] = {}
    damaged: dict[str, Damaged] = {}
    listed_paths = set()
    for record in records:
        if record.id in whole or (record.source == "Hugging Face cache" and record.path in listed_paths):
            continue
        try:
            whole[record.id] = Installed.of(record)
            listed_paths.add(record.path)
        except ModelError as error:
            hint = f"Get it again with `localchat pull {record.id}`." if record.is_own else error.hint
            damaged.setdefault(record.id, Damaged(record, ModelError(error.cause, hint)))
    return list(whole.values()), [entry for model_id, entry in damaged.items() if model_id not in whole]
