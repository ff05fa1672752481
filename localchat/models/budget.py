"""The one memory budget, and the context window that follows from it. Plans, the pool and loads all ask here."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from localchat.backends import installed
from localchat.hardware import Machine

USUAL_WINDOW = 8192
SMALLEST_WINDOW = 2048  # that the engine chooses by itself
GPU_RESERVE = 600 * 10**6  # for the driver, its libraries' workspaces and the estimate's error
_LARGEST_ON_CPU, _LARGEST_ON_GPU = 16_384, 32_768  # a CPU would take too long to prefill more
_FREE_SHARE = 0.9
_SPARE_SHARE = 0.5  # a window above the usual one must leave this much of the limit
_LEAST_SAVING = 0.1  # of a model's memory. Less is within the estimate's error

Total = Callable[[int], int]  # a model's bytes, at a context window


def usable(machine: Machine, backend: str, device: str | None = None) -> Machine:
    """As a model sees it: without a GPU that the backend's build, or the `device` setting, rules out."""
    gpu = machine.using(device).gpu
    return replace(machine, gpu=gpu if gpu and installed.can_use(backend, gpu.device) else None)


def after_unloading(machine: Machine, in_ram: int, on_gpu: Sequence[int]) -> Machine:
    """Without the loaded models, which make way for another. `on_gpu` has the bytes of each."""
    if gpu := machine.gpu:
        freed = sum(size + GPU_RESERVE for size in on_gpu if size)
        gpu = replace(gpu, free_memory=min(gpu.free_memory + freed, gpu.total_memory))
    return replace(machine, free_memory=machine.free_memory + in_ram, gpu=gpu)


class MemoryBudget(NamedTuple):
    """In bytes. A limit is the most that one model can take, and never changes. What is free does."""

    ram_limit: int
    ram_free: int
    gpu_limit: int = 0
    gpu_free: int = 0
    shared: bool = True  # the GPU's part, if there is one, comes out of the RAM

    @classmethod
    def of(cls, machine: Machine) -> "MemoryBudget":
        limit = machine.total_memory - min(machine.total_memory // 4, 4 * 10**9)  # the rest is the system's
        free, gpu = min(int(machine.free_memory * _FREE_SHARE), limit), machine.gpu
        if gpu is None:
            return cls(limit, free)
        gpu_limit = max(gpu.total_memory - GPU_RESERVE, 0)
        if gpu.shared:  # however little is free, moving a layer to the CPU would free nothing
            return cls(limit, free, gpu_limit, gpu_limit)
        return cls(limit, free, gpu_limit, max(gpu.free_memory - GPU_RESERVE, 0), shared=False)

    @property
    def limit(self) -> int:
        return self.ram_limit + (0 if self.shared else self.gpu_limit)

    @property
    def free(self) -> int:
        return self.ram_free + (0 if self.shared else self.gpu_free)

    def preferred_window(self, total: Total, longest: int) -> int:
        """On an idle machine. It is the same at every load, since another would move every cut in a long chat."""
        roomy = _SPARE_SHARE * (self.ram_limit if self.shared else self.gpu_limit)
        largest = min(_LARGEST_ON_GPU if self.gpu_limit else _LARGEST_ON_CPU, longest)
        window = _halved(total, largest, USUAL_WINDOW, roomy)
        return _halved(total, window, SMALLEST_WINDOW, self.limit)

    def window(self, total: Total, longest: int) -> int:
        """Now: the preferred one, unless it does not fit what is free and a shorter one helps."""
        window = self.preferred_window(total, longest)
        shorter = _halved(total, window, USUAL_WINDOW, self.ram_free if self.shared else self.gpu_free)
        if total(window) - total(shorter) >= _LEAST_SAVING * total(window):
            window = shorter
        # Below the usual window, a chat loses much. So the saving must also be at least what is then still missing.
        shorter = _halved(total, window, SMALLEST_WINDOW, self.free)
        saving = total(window) - total(shorter)
        return shorter if saving >= max(_LEAST_SAVING * total(window), total(shorter) - self.free) else window


def _halved(total: Total, window: int, floor: int, room: float) -> int:
    while window > floor and total(window) > room:
        window = max(window // 2, floor)
    return window
