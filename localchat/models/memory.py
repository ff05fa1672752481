"""How much memory a model takes when loaded, and how large a model suits a machine."""

from dataclasses import dataclass
from pathlib import Path

from localchat.hardware import Machine
from localchat.messages import ModelSpec
from localchat.models.weights import examine


@dataclass(frozen=True)
class Footprint:
    fixed: int
    per_token: int
    max_window: int

    def total(self, window: int) -> int:
        return self.fixed + self.per_token * window


def footprint(model: ModelSpec) -> Footprint:
    weights = examine(Path(model.path))
    return Footprint(weights.size, 2 * weights.shape.full_per_token, weights.shape.max_window)


def memory_limit(machine: Machine) -> int:
    return machine.total_memory * 3 // 4


def comfortable_size(machine: Machine) -> int:
    return machine.total_memory // 3
