"""Chooses a variant, and says what it will take before anything is downloaded."""

import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from localchat.config import folder
from localchat.errors import ModelError
from localchat.hardware import Machine
from localchat.models import catalog, hub_cache
from localchat.models.download import missing_bytes
from localchat.models.memory import MemoryFit, comfortable_size, estimate, judge
from localchat.models.offers import Offer
from localchat.models.quantize import check_supported, scratch_bytes
from localchat.models.quants import USUAL_QUANTS, best_quant, quantized_size
from localchat.text import human_size

_SPARE_DISK_SHARE = 1.02  # sizes of weights that are still to be made are estimates


class TooLargeError(ModelError):
    """For this machine's memory or disk."""


@dataclass(frozen=True)
class Plan:
    offer: Offer
    quant: str
    size: int
    download: int
    disk: dict[Path, int]  # bytes to be written under each folder, at the most
    fit: MemoryFit
    refusal: str | None

    @property
    def id(self) -> str:
        return f"{self.offer.base}:{self.quant}"

    @property
    def is_made(self) -> bool:
        return self.quant not in self.offer.sizes

    def describe(self) -> str:
        download = human_size(self.download) if self.download else "nothing"
        made = f", then quantized here to about {human_size(self.size)}" if self.is_made else ""
        return (
            f"{self.id}\n"
            f"  download  {download}{made}\n"
            f"  disk      {human_size(sum(self.disk.values()))}\n"
            f"  memory    {self.fit.describe()}"
        )


def make_plan(offer: Offer, quant: str | None, window: int | None, machine: Machine) -> Plan:
    """With no `quant`, the best one for the machine. With no `window`, the one that the engine would choose."""
    choices = _choices(offer)
    if quant is None:
        quant = best_quant(_fitting(offer, choices, window, machine) or choices, comfortable_size(machine))
    size = offer.sizes[quant] if quant in offer.sizes else _made_size(offer, quant)
    download = missing_bytes(offer.repo, offer.files(quant)) if offer.repo else 0
    disk = {hub_cache.cache_root(): download}
    if quant not in offer.sizes:
        disk[folder("data")] = round(size * _SPARE_DISK_SHARE) + scratch_bytes(offer.parameters, quant)
    fit = _fit(offer, quant, size, window, machine)
    refusal = _short_of_disk(disk)
    if not fit.fits:
        refusal = (
            f"{offer.base}:{quant} needs {human_size(fit.needed)} of memory, and this machine has "
            f"{human_size(fit.limit)} to give. {_instead(offer, quant, choices | {quant: size}, window, machine)}"
        )
    return Plan(offer, quant, size, download, disk, fit, refusal and f"{refusal} --force goes on anyway.")


def _choices(offer: Offer) -> dict[str, int]:
    for pair in USUAL_QUANTS.values():
        try:
            return offer.sizes | {quant: _made_size(offer, quant) for quant in pair}
        except ModelError:
            continue
    return offer.sizes


def _made_size(offer: Offer, quant: str) -> int:
    if offer.config is None:
        raise ModelError(f"{offer.base} has no {quant}.", f"Choose from: {', '.join(sorted(offer.sizes))}.")
    if offer.kind == "embedding":
        raise ModelError(f"{offer.base} is an embedding model, and those are used at full size.", "Leave the tag out.")
    check_supported(offer.config, quant)
    return quantized_size(offer.parameters, quant, offer.shape.hidden, offer.shape.vocab)


def _fit(offer: Offer, quant: str, size: int, window: int | None, machine: Machine) -> MemoryFit:
    return judge(estimate(offer.shape, quant, size, offer.parameters, machine), size, window, machine)


def _fitting(offer: Offer, choices: dict[str, int], window: int | None, machine: Machine) -> dict[str, int]:
    return {quant: size for quant, size in choices.items() if _fit(offer, quant, size, window, machine).fits}


def _instead(offer: Offer, quant: str, choices: dict[str, int], window: int | None, machine: Machine) -> str:
    if fitting := _fitting(offer, choices, window, machine):
        return f"{offer.base}:{best_quant(fitting, comfortable_size(machine))} would fit."
    for other in (quant, min(choices, key=choices.__getitem__)):
        if (shorter := _fit(offer, other, choices[other], None, machine)).fits:
            return f"{offer.base}:{other} would fit with --window {shorter.window}."
    return f"No variant of it fits; {catalog.recommend(machine)[0].model} would."


def _short_of_disk(disk: dict[Path, int]) -> str | None:
    needed: Counter[int] = Counter()
    for path, size in disk.items():
        existing = next(place for place in (path, *path.parents) if place.exists())
        device, free = existing.stat().st_dev, shutil.disk_usage(existing).free
        needed[device] += size
        if size and needed[device] > free:
            return (
                f"The disk that holds {path} has {human_size(free)} free, and this needs {human_size(needed[device])}. "
                "Free some space (`localchat list` shows each model's size), or choose a smaller model."
            )
    return None
