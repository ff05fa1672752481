"""transformers behind the backend interface: one code path for every device."""

import io
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from localchat.backends.base import Backend, Logits, Setup, Step
from localchat.backends.torch.cache import get_state, growing_layers, new_cache, set_state
from localchat.backends.torch.shift import rope_frequencies, shift_layer
from localchat.backends.torch.weights import load_model, load_text


class TorchBackend(Backend):
    can_batch = False

    def __init__(self, path: Path, setup: Setup, window: int, threads: int) -> None:
        torch.set_num_threads(threads)
        self.text = load_text(path)
        self.window = window
        self._device = setup.device
        self._model: Any = load_model(path, setup.device, getattr(torch, setup.dtype))
        self.vocab_size = self._model.config.get_text_config(decoder=True).vocab_size
        self._caches: dict[int, Any] = {}
        self._first_positions: dict[int, int] = {}
        cache = new_cache(self._model.config)
        self.can_rewind = len(growing_layers(cache)) == len(cache.layers)
        self._frequencies = rope_frequencies(self._model) if self.can_rewind else None
        self.can_shift = self._frequencies is not None

    @torch.inference_mode()
    def run(self, steps: Sequence[Step]) -> list[Logits]:
        return [self._run_one(step) for step in steps]

    def _run_one(self, step: Step) -> Logits:
        if step.sequence not in self._caches:
            self._open(step.sequence, step.position)
        output = self._model(
            input_ids=torch.tensor([step.tokens], device=self._device),
            position_ids=torch.arange(step.position, step.position + len(step.tokens), device=self._device)[None],
            cache=self._caches[step.sequence],
            use_cache=True,
            logits_to_keep=max(step.logits, 1),  # 0 would mean all
        )
        # Fetched even when no row is wanted, which waits for a GPU and so keeps progress and timings true.
        rows = output.logits[0].float().cpu().numpy()  # (logits, vocab)
        return np.asarray(rows[len(rows) - step.logits :])

    def _open(self, sequence: int, first_position: int = 0) -> Any:
        self._caches[sequence] = new_cache(self._model.config)
        self._first_positions[sequence] = first_position
        return self._caches[sequence]

    @torch.inference_mode()
    def rewind(self, sequence: int, length: int) -> None:
        if length:
            for layer in growing_layers(self._caches[sequence]):
                layer.truncate(length)
        elif self._caches.pop(sequence, None) is not None and self._device == "mps":
            torch.mps.empty_cache()  # its allocator keeps a block for every shape that it has seen

    @torch.inference_mode()
    def shift(self, sequence: int, start: int, end: int) -> None:
        first = self._first_positions[sequence]
        for layer, frequencies in zip(self._caches[sequence].layers, self._frequencies or (), strict=True):
            shift_layer(layer, max(start - first, 0), end - first, end - start, frequencies)
        self._first_positions[sequence] = min(first, start)

    @torch.inference_mode()
    def fork(self, source: int, target: int, length: int) -> None:
        for old, new in zip(self._caches[source].layers, self._open(target).layers, strict=True):
            new.update(old.keys[:, :, :length], old.values[:, :, :length])

    @torch.inference_mode()
    def checkpoint(self, sequence: int) -> bytes:
        buffer = io.BytesIO()
        torch.save(get_state(self._caches[sequence], whole=False), buffer)
        return buffer.getvalue()

    @torch.inference_mode()
    def restore(self, sequence: int, checkpoint: bytes, length: int) -> None:
        set_state(self._caches[sequence], torch.load(io.BytesIO(checkpoint), weights_only=True))
        self.rewind(sequence, length)

    @torch.inference_mode()
    def save(self, sequence: int, path: Path) -> None:
        try:
            torch.save(get_state(self._caches[sequence], whole=True), path)
        except RuntimeError as error:  # how torch reports a full disk
            raise OSError(str(error)) from error

    @torch.inference_mode()
    def load(self, sequence: int, path: Path) -> bool:
        try:
            set_state(self._open(sequence), torch.load(path, weights_only=True))
        except (OSError, EOFError, RuntimeError, ValueError, pickle.UnpicklingError):
            self.rewind(sequence, 0)
            return False
        return True

    def close(self) -> None:
        self._caches.clear()
        del self._model
        if self._device != "cpu":
            getattr(torch, self._device).empty_cache()
