"""How much memory a model takes when loaded, and how it fits a machine."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from localchat import hardware
from localchat.backends.dtypes import dtypes_to_try
from localchat.backends.limits import (
    DRAFT_WINDOW,
    MAX_EMBEDDING_BYTES,
    MAX_STEP_LOGITS,
    MAX_STEP_TOKENS,
    STATEFUL_SEQUENCES,
    checkpoint_memory,
)
from localchat.backends.offload import Offload
from localchat.hardware import Machine
from localchat.messages import LoadOptions, ModelSpec
from localchat.models import catalog
from localchat.models.budget import MemoryBudget, usable
from localchat.models.layout import Layout
from localchat.models.names import backend_for
from localchat.models.shape import MAX_PATCHES, Shape
from localchat.models.vision import VisionWeights, find_vision
from localchat.models.weights import Weights, examine
from localchat.text import human_size

# A worker's libraries and tokenizer, measured by benchmarks/quants.py.
_BASE = {"gguf": 65 * 10**6, "torch": 430 * 10**6}
# The whole process of the catalog's recall model, which runs on numpy. On our kernels it measures 110 MB.
_RECALL_ON_NUMPY = 180 * 10**6
_RECALL_WINDOW = 256  # recall embeds only short passages
# A CPU core reads about 7 GB of weights a second, and 7 tokens a second is reading speed.
_BYTES_PER_THREAD, _MOST_ON_CPU = 10**9, 4 * 10**9


@dataclass(frozen=True)
class Footprint:
    """In bytes."""

    quant: str
    size: int  # of the weights on disk
    weights: int
    buffers: int  # what a GPU holds beside its layers: a step's activations, and a draft model
    max_window: int
    # The cache. Sliding-window layers and recurrent ones keep theirs for each sequence.
    per_token: int
    sliding_per_token: int
    sliding_window: int
    state: int
    libraries: int
    # Weights that are widened are mapped from their files too until that is done. The system can take those pages
    # back, so they decide nothing.
    while_loading: int = 0
    layout: Layout = field(default_factory=Layout)  # unknown until the weights are here
    # The image encoder. It is loaded at the first image, so it is in no total, and never decides what text may have.
    vision_weights: int = 0
    vision_per_patch: int = 0
    vision_patches: int = 0  # 0 for as many as the context window has tokens

    def seeing(self, vision: VisionWeights | None, dtype: str) -> "Footprint":
        if vision is None:
            return self
        shape, width = vision.shape, 4 if dtype == "float32" else 2
        return replace(
            self,
            vision_weights=vision.size if backend_for(self.quant) == "gguf" else width * vision.parameters,
            vision_per_patch=4 * (2 * shape.feed_forward + 8 * shape.hidden),
            vision_patches=shape.patches,
        )

    def vision(self, window: int) -> int:
        """What images add: the encoder's weights, its activations, and the embeddings that are kept."""
        working = self.vision_per_patch * (self.vision_patches or min(window, MAX_PATCHES))
        return self.vision_weights and self.vision_weights + working + MAX_EMBEDDING_BYTES

    def cache(self, window: int) -> int:
        sliding = min(window, STATEFUL_SEQUENCES * self.sliding_window + MAX_STEP_TOKENS)
        return self.per_token * window + self.sliding_per_token * sliding + STATEFUL_SEQUENCES * self.state

    def checkpoint(self, window: int) -> int:
        return self.state + self.sliding_per_token * min(window, self.sliding_window)

    def total(self, window: int) -> int:
        held = self.libraries + self.weights + self.buffers + self.cache(window)
        return held + checkpoint_memory(self.checkpoint(window))

    def peak(self, window: int) -> int:
        return max(self.total(window), self.while_loading)

    def on_gpu(self, window: int, offload: Offload | None) -> int:
        """None is the whole model. Checkpoints are in RAM, and so are embeddings, but for torch's full-size ones."""
        if offload is None:
            return self.buffers + self.weights + self.cache(window)
        tables = self.layout.tables if self.quant == "full" and not offload.is_split else 0
        # llama.cpp copies the CPU's matrices over, one at a time, to prefill on the GPU.
        is_staged = offload.is_split and backend_for(self.quant) == "gguf"
        staged = max(self.layout.layers + self.layout.experts) // 3 if is_staged else 0
        cache = self.cache(window) * offload.gpu_layers // offload.layers
        return self.buffers + self.layout.on_gpu(offload) + tables + staged + cache

    def largest_offload(self, window: int, room: float) -> Offload | None:
        """None if not one layer fits, or the layers are unknown."""
        return next((offload for offload in self.layout.offloads() if self.on_gpu(window, offload) <= room), None)


@dataclass(frozen=True)
class MemoryFit:
    budget: MemoryBudget
    window: int
    needed: int
    peak: int
    on_gpu: int
    offload: Offload | None  # None on the CPU, and where the layers are unknown
    is_split: bool
    is_comfortable: bool
    recall: int = 0  # of `needed`, for the recall model's own process
    vision: int = 0  # beyond `needed`, from the first image on. In `on_gpu` if the GPU has room for it

    def beside(self, recall_model: ModelSpec | None) -> "MemoryFit":
        """The context window and the verdict stay the model's own, since it can answer without a recall model."""
        recall = footprint(recall_model).total(_RECALL_WINDOW) if recall_model else 0
        return replace(self, needed=self.needed + recall, peak=self.peak + recall, recall=recall)

    @property
    def limit(self) -> int:
        return self.budget.limit

    @property
    def fits(self) -> bool:
        return self.needed - self.recall <= self.limit

    @property
    def in_ram(self) -> int:
        return self.needed + self.vision - (0 if self.budget.shared else self.on_gpu)

    @property
    def is_short(self) -> bool:
        """Of free memory, now."""
        return self.in_ram > self.budget.ram_free

    @property
    def verdict(self) -> str:
        return "too large" if not self.fits else "fits" if self.is_comfortable else "fits, but may be slow"

    def describe(self) -> str:
        text = f"{human_size(self.needed)} at a context window of {self.window:,} tokens"
        if self.peak > self.needed:
            text += f" ({human_size(self.peak)} while loading)"
        if self.recall:
            text += f", including {human_size(self.recall)} for the recall model"
        if self.vision:
            text += f", and {human_size(self.vision)} more for images"
        text += f", of {human_size(self.limit)} usable: {self.verdict}"
        if self.fits and self.needed - self.recall + self.vision > self.limit:
            text += "; images may not"
        if self.fits and self.is_split:
            text += f"; {self.offload or f'about {human_size(self.on_gpu)} of it on the GPU'}"
        if self.fits and self.is_short:
            text += f"; only {human_size(self.budget.free)} is free now"
        return text


def footprint(model: ModelSpec, draft: ModelSpec | None = None, device: str = "cpu", dtype: str = "") -> Footprint:
    """With no `dtype`, in the one that a load on `device` would choose now."""
    weights = examine(Path(model.path))
    if model.kind == "recall" and catalog.is_recall_choice(model.id):
        return recall_footprint(weights.size)
    own = footprint_of(weights, device, dtype)
    if draft is None:
        return own
    small = footprint(draft, device=device)
    in_ram = 2 * small.checkpoint(DRAFT_WINDOW) + (small.libraries if draft.backend != model.backend else 0)
    return replace(own, buffers=own.buffers + small.on_gpu(DRAFT_WINDOW, None), libraries=own.libraries + in_ram)


def recall_footprint(size: int) -> Footprint:
    """Of the catalog's recall model, which keeps no KV cache and uses no GPU. `size` is of its weights on disk."""
    return Footprint("full", size, 0, 0, _RECALL_WINDOW, 0, 0, 0, 0, libraries=_RECALL_ON_NUMPY)


def footprint_of(weights: Weights, device: str = "cpu", dtype: str = "") -> Footprint:
    dtype = dtype or dtypes_to_try(weights.kind, weights.quant, weights.parameters, device, hardware.free_memory())[0]
    size, parameters = max(weights.size - weights.vision_size, 1), weights.parameters - weights.vision_parameters
    needs = estimate(weights.shape, weights.quant, size, parameters, dtype).seeing(find_vision(weights), dtype)
    return replace(needs, layout=weights.layout.scaled(needs.weights / size))


def estimate(shape: Shape, quant: str, size: int, parameters: int, dtype: str = "") -> Footprint:
    """The peak of a worker whose context window is full. `size` is of the weights on disk, and `dtype` is torch's."""
    backend = backend_for(quant)
    width = 4 if backend == "torch" and dtype == "float32" else 2
    held = width * parameters if quant == "full" else size
    activations = MAX_STEP_TOKENS * (3 * shape.feed_forward + 4 * shape.hidden) + MAX_STEP_LOGITS * shape.vocab
    return Footprint(
        quant=quant,
        size=size,
        weights=held,
        # Measured: with its kernels' copies and its allocator's gaps, torch takes about three times the activations.
        buffers=activations * (4 if backend == "gguf" else 3 * width),
        max_window=shape.max_window,
        per_token=width * shape.full_per_token,
        sliding_per_token=width * shape.sliding_per_token,
        sliding_window=shape.sliding_window,
        state=4 * shape.state_per_sequence,
        libraries=_BASE[backend],
        while_loading=_BASE[backend] + held + size if held > 1.5 * size else 0,
    )


def fit_installed(model: ModelSpec, options: LoadOptions, machine: Machine) -> MemoryFit:
    """What a load with these options would give, were the machine as it is here."""
    machine = usable(machine, model.backend, options.device)
    needs = footprint(model, options.draft_model, machine.gpu.device if machine.gpu else "cpu")
    return check_fit(needs, options.window, machine)


def check_fit(needs: Footprint, window: int | None, machine: Machine) -> MemoryFit:
    """With no `window`, at the one that the engine chooses. The machine's GPU is taken to be `usable`."""
    budget = MemoryBudget.of(machine)
    window = min(window, needs.max_window) if window else budget.window(needs.total, needs.max_window)
    whole = needs.on_gpu(window, None)
    # llama.cpp must keep to its share of a memory that it shares. torch need not.
    room = float("inf") if machine.gpu and budget.shared and backend_for(needs.quant) == "torch" else budget.gpu_free
    if offload := needs.largest_offload(window, room):
        on_gpu, is_split = needs.on_gpu(window, offload), offload.is_split
    else:
        on_gpu, is_split = 0 if needs.layout.layers else int(min(whole, room)), bool(machine.gpu) and whole > room
    vision = needs.vision(window)
    if on_gpu and not is_split and on_gpu + vision <= room:
        on_gpu += vision
    is_comfortable, needed, peak = needs.size <= comfortable_size(machine), needs.total(window), needs.peak(window)
    return MemoryFit(budget, window, needed, peak, on_gpu, offload, is_split, is_comfortable, vision=vision)


def comfortable_size(machine: Machine) -> int:
    """The largest weights that leave room for other programs, and should answer at reading speed."""
    on_cpu = min(machine.total_memory // 4, machine.threads * _BYTES_PER_THREAD, _MOST_ON_CPU)
    return max(on_cpu, machine.gpu.total_memory * 6 // 10 if machine.gpu and not machine.gpu.is_integrated else 0)
