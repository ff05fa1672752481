"""transformers behind the backend interface: one code path for every device."""

import io
import itertools
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from localchat.backends.base import Backend, BackendSetup, Logits, Step, split_logits
from localchat.backends.limits import MAX_STEP_LOGITS
from localchat.backends.torch import batch
from localchat.backends.torch.cache import attention_layers, get_state, growing_layers, new_cache, set_state
from localchat.backends.torch.inputs import model_inputs
from localchat.backends.torch.offload import moved
from localchat.backends.torch.own_kernels import covers_heads
from localchat.backends.torch.quantized import kernel_warnings
from localchat.backends.torch.shift import rope_frequencies, shift_layer
from localchat.backends.torch.vision.encoder import TorchImageEncoder
from localchat.backends.torch.weights import load_model, load_split, load_text
from localchat.backends.vision import ImageEncoder, Positions


class TorchBackend(Backend):
    def __init__(self, path: Path, setup: BackendSetup, window: int, threads: int) -> None:
        torch.set_num_threads(threads)
        if setup.kernels:
            setup.kernels.set_threads(threads)
        self.text = load_text(path)
        self.window = window
        self._device, self._dtype, self._kernels, self._threads = setup.device, setup.dtype, setup.kernels, threads
        dtype, split = getattr(torch, setup.dtype), setup.offload if setup.offload and setup.offload.is_split else None
        self._input_device, self._cpu_layers = ("cpu", split.cpu_layers) if split else (setup.device, 0)
        torch.cuda.empty_cache()  # of an earlier try that failed
        self._model: Any = (
            load_split(path, setup.device, dtype, split)
            if split
            else load_model(path, setup.device, dtype, setup.kernels)
        )
        self.warnings = kernel_warnings(self._model)
        self.can_batch = batch.prepare(self._model)
        # torch's threads spin after each job, on the cores that our kernels need. Its own attention needs them all.
        self._limits_threads = setup.kernels and self.can_batch and covers_heads(self._model)
        self.vocab_size = self._model.config.get_text_config(decoder=True).vocab_size
        self._caches: dict[int, Any] = {}
        self._first_positions: dict[int, int] = {}
        self._positions: dict[int, Positions] = {}
        self._encoders: list[TorchImageEncoder] = []
        cache = new_cache(self._model.config)
        self.can_rewind = len(growing_layers(cache)) == len(cache.layers)
        self.can_roll_back = len(attention_layers(cache)) == len(cache.layers)
        self._frequencies = rope_frequencies(self._model) if self.can_rewind else None
        self.can_shift = self._frequencies is not None

    @torch.inference_mode()
    def run(self, steps: Sequence[Step]) -> list[Logits]:
        threads = self._threads
        if self._limits_threads:
            threads = max(threads // 2, 1) if sum(len(step.tokens) for step in steps) > MAX_STEP_LOGITS else 1
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
        return self._forward(steps) if self.can_batch else [self._forward([step])[0] for step in steps]

    def _forward(self, steps: Sequence[Step]) -> list[Logits]:
        for step in steps:
            if step.sequence not in self._caches:
                self._open(step.sequence, step.position)
        caches = [self._caches[step.sequence] for step in steps]
        ends = zip(steps, itertools.accumulate(len(step.tokens) for step in steps), strict=True)
        # One row is fetched even when none is wanted, which waits for a GPU and so keeps progress and timings true.
        wanted = [row for step, end in ends for row in range(end - step.logits, end)] or [0]
        output = self._model(
            **model_inputs(self._model, steps, self._positions, self._input_device),
            cache=batch.BatchCache(caches, steps, self._kernels) if self.can_batch else caches[0],
            use_cache=True,
            logits_to_keep=torch.tensor(wanted, device=self._input_device) if self.can_batch else len(wanted),
        )
        return split_logits(output.logits[0, -len(wanted) :].float().cpu().numpy(), steps)

    def _open(self, sequence: int, first_position: int = 0) -> Any:
        self._caches[sequence] = new_cache(self._model.config)
        self._first_positions[sequence] = first_position
        self._positions[sequence] = Positions()
        return self._caches[sequence]

    @torch.inference_mode()
    def rewind(self, sequence: int, length: int) -> None:
        if length:
            for layer in attention_layers(self._caches[sequence]):
                layer.truncate(length)
            self._positions[sequence] = self._positions[sequence].up_to(length)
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
        self._positions[target] = self._positions[source].up_to(length)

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
        states = get_state(self._caches[sequence], whole=True)
        states[0]["lags"] = self._positions[sequence].lags
        try:
            torch.save(states, path)
        except RuntimeError as error:  # how torch reports a full disk
            raise OSError(str(error)) from error

    @torch.inference_mode()
    def load(self, sequence: int, path: Path) -> bool:
        try:
            states = torch.load(path, map_location="cpu", weights_only=True)  # it may have been split differently
            positions = Positions(states[0].pop("lags", ()))
            placed = [moved(state, "cpu" if n < self._cpu_layers else self._device) for n, state in enumerate(states)]
            set_state(self._open(sequence), placed)
            self._positions[sequence] = positions
        except (OSError, EOFError, LookupError, RuntimeError, ValueError, pickle.UnpicklingError):
            self.rewind(sequence, 0)
            return False
        return True

    def open_encoder(self, path: Path) -> ImageEncoder:
        config = self._model.config
        kernels = self._kernels if hasattr(config, "localchat_quant") else None  # full-size weights stay exact
        setup = BackendSetup(self._input_device, self._dtype, kernels)
        encoder = TorchImageEncoder(path, self.text.tokenizer, config.hidden_size, self.window, setup, self._threads)
        self._encoders.append(encoder)
        return encoder

    def close(self) -> None:
        self._caches.clear()
        for encoder in self._encoders:
            encoder.close()
        del self._model
        if self._device != "cpu":
            getattr(torch, self._device).empty_cache()
