"""How much memory a model takes when loaded, and how large a model fits a machine."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from localchat import hardware
from localchat.backends.dtypes import dtypes_to_try
from localchat.backends.limits import DRAFT_WINDOW, MAX_STEP_LOGITS, MAX_STEP_TOKENS, STATEFUL_SEQUENCES
from localchat.hardware import Machine
from localchat.messages import ModelSpec
from localchat.models.names import backend_for
from localchat.models.shape import Shape
from localchat.models.weights import Weights, examine
from localchat.text import human_size

USUAL_WINDOW = 8192
SMALLEST_WINDOW = 2048  # that the engine chooses by itself
# A worker's libraries and tokenizer, measured by benchmarks/quants.py.
_GGUF_BASE, _TORCH_BASE = 65 * 10**6, 430 * 10**6
# A CPU core reads about 7 GB of weights a second, and 7 tokens a second is reading speed.
_BYTES_PER_THREAD, _MOST_ON_CPU = 10**9, 4 * 10**9


@dataclass(frozen=True)
class Footprint:
    fixed: int
    per_token: int
    max_window: int
    sliding_per_token: int = 0
    sliding_tokens: int = 0  # the most that sliding-window layers ever hold
    # Weights that are widened are mapped from their files too until that is done. The system can take those pages
    # back, so they decide nothing.
    while_loading: int = 0

    def total(self, window: int) -> int:
        return self.fixed + self.per_token * window + self.sliding_per_token * min(window, self.sliding_tokens)

    def peak(self, window: int) -> int:
        return max(self.total(window), self.while_loading)


@dataclass(frozen=True)
class MemoryFit:
    window: int
    needed: int
    limit: int
    is_comfortable: bool
    peak: int

    @property
    def fits(self) -> bool:
        return self.needed <= self.limit

    @property
    def verdict(self) -> str:
        return "too large" if not self.fits else "fits" if self.is_comfortable else "fits, but may be slow"

    def describe(self) -> str:
        needs = f"{human_size(self.needed)} at a context window of {self.window:,} tokens"
        if self.peak > self.needed:
            needs += f" ({human_size(self.peak)} while loading)"
        return f"{needs}, of {human_size(self.limit)} usable: {self.verdict}"


def footprint(model: ModelSpec, draft: ModelSpec | None = None, device: str = "auto", dtype: str = "") -> Footprint:
    """With no `dtype`, in the one that a load on `device` would choose now."""
    own = footprint_of(examine(Path(model.path)), device, dtype)
    if draft is None:
        return own
    shared = {"gguf": _GGUF_BASE, "torch": _TORCH_BASE}[draft.backend] if draft.backend == model.backend else 0
    return replace(own, fixed=own.fixed + footprint(draft, device=device).total(DRAFT_WINDOW) - shared)


def footprint_of(weights: Weights, device: str = "auto", dtype: str = "") -> Footprint:
    if not dtype and backend_for(weights.quant) == "torch":
        device = _default_device() if device == "auto" else device
        dtype = dtypes_to_try(weights.kind, weights.quant, weights.parameters, device, hardware.free_memory())[0]
    return estimate(weights.shape, weights.quant, weights.size, weights.parameters, dtype)


def estimate(shape: Shape, quant: str, size: int, parameters: int, dtype: str = "") -> Footprint:
    """The peak of a worker whose context window is full. `size` is of the weights on disk, and `dtype` is torch's."""
    activations = MAX_STEP_TOKENS * (3 * shape.feed_forward + 4 * shape.hidden) + MAX_STEP_LOGITS * shape.vocab
    if backend_for(quant) == "gguf":
        states = STATEFUL_SEQUENCES * 4 * shape.state_per_sequence
        return Footprint(
            fixed=_GGUF_BASE + size + 4 * activations + states,
            per_token=2 * shape.full_per_token,
            max_window=shape.max_window,
            sliding_per_token=2 * shape.sliding_per_token,
            sliding_tokens=STATEFUL_SEQUENCES * shape.sliding_window + MAX_STEP_TOKENS,
        )
    width = 4 if dtype == "float32" else 2
    held = width * parameters if quant == "full" else size
    return Footprint(
        # Measured: with its kernels' copies and its allocator's gaps, torch takes about three times the activations.
        fixed=_TORCH_BASE + held + 3 * width * activations + 4 * shape.state_per_sequence,
        per_token=width * shape.full_per_token,
        max_window=shape.max_window,
        sliding_per_token=width * shape.sliding_per_token,
        sliding_tokens=shape.sliding_window + MAX_STEP_TOKENS,
        while_loading=_TORCH_BASE + held + size if held > 1.5 * size else 0,
    )


def check_fit(needs: Footprint, size: int, window: int | None, machine: Machine) -> MemoryFit:
    """With no `window`: the usual one, or the shorter one that the engine would fall back to."""
    limit, chosen = memory_limit(machine), min(window or USUAL_WINDOW, needs.max_window)
    while not window and chosen > SMALLEST_WINDOW and needs.total(chosen) > limit:
        chosen = max(chosen // 2, SMALLEST_WINDOW)
    return MemoryFit(chosen, needs.total(chosen), limit, size <= comfortable_size(machine), needs.peak(chosen))


def memory_limit(machine: Machine) -> int:
    """The most that one model can take, with the system still running."""
    ordinary = machine.total_memory - min(machine.total_memory // 4, 4 * 10**9)
    return max(ordinary, machine.gpu.total_memory if machine.gpu else 0)


def comfortable_size(machine: Machine) -> int:
    """The largest weights that leave room for other programs, and should answer at reading speed."""
    on_cpu = min(machine.total_memory // 4, machine.threads * _BYTES_PER_THREAD, _MOST_ON_CPU)
    return max(on_cpu, machine.gpu.total_memory * 6 // 10 if machine.gpu else 0)


@cache
def _default_device() -> str:
    """Asking a GPU's driver is slow."""
    gpu = hardware.find_gpu()
    return gpu.device if gpu else "cpu"
