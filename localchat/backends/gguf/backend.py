"""llama.cpp behind the backend interface."""

import ctypes
import itertools
import os
import platform
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from localchat.backends.base import Backend, BackendSetup, Logits, Step, split_logits
from localchat.backends.gguf import ggml
from localchat.backends.gguf.library import lib, take_errors
from localchat.backends.gguf.mtp import MtpHead
from localchat.backends.gguf.own_kernels import own_device
from localchat.backends.gguf.text import load_weights, metadata, read_text
from localchat.backends.limits import MAX_STEP_LOGITS, MAX_STEP_TOKENS
from localchat.backends.offload import GGUF_EXPERTS, Offload
from localchat.backends.vision import ImageEncoder, Positions, TileRows
from localchat.errors import EngineError, ModelError

if TYPE_CHECKING:
    from localchat.backends.gguf.vision import MtmdEncoder

_PARTIAL_ONLY = 1  # LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY: the recurrent and sliding-window parts of a state
_MAX_SAVED_NUMBERS = 2**12  # two for each image with M-RoPE
_NO_DEVICES = (ctypes.c_void_p * 1)()
# llama.cpp repacks the other types for the CPU's kernels.
_USED_AS_STORED = ("f32", "f16", "bf16", *(["q8_0"] if platform.machine() in ("x86_64", "AMD64") else []))


class GgufBackend(Backend):
    can_batch = True
    mtp_head: MtpHead | None = None
    _encoder: "MtmdEncoder | None" = None

    def __init__(self, path: Path, quant: str, setup: BackendSetup, window: int, threads: int) -> None:
        params = lib.llama_model_default_params()
        params.n_gpu_layers, params.load_mtp = -1, setup.mtp
        if setup.kernels:
            devices = (ctypes.c_void_p * 2)(own_device(setup.kernels))
            params.devices, params.load_mode = ctypes.addressof(devices), lib.LLAMA_LOAD_MODE_NONE
        elif setup.device == "cpu":
            params.n_gpu_layers, params.devices = 0, ctypes.addressof(_NO_DEVICES)
            if quant not in _USED_AS_STORED:
                params.load_mode = lib.LLAMA_LOAD_MODE_NONE  # or the mapped file stays resident beside its copy
        if setup.offload and setup.offload.is_split:
            self._overrides = _expert_overrides(setup.offload)
            params.n_gpu_layers = setup.offload.gpu_layers + 1  # it counts the output layer
            params.tensor_buft_overrides = ctypes.addressof(self._overrides)
            params.load_mode = lib.LLAMA_LOAD_MODE_NONE  # or Metal would take the CPU's part of the mapped file too
        self._model = model = load_weights(path, params)
        self.text = read_text(model)
        self.window = window
        self.vocab_size = self.text.tokenizer.size
        # A sliding window accepts a rewind and then gives wrong logits, so it counts as stateful too.
        stateful = lib.llama_model_is_recurrent(model) or lib.llama_model_is_hybrid(model)
        self.can_rewind = not (stateful or lib.llama_model_n_swa(model))
        # A step overwrites only cells that had left the sliding window before it, so its own tokens can be removed.
        self.can_roll_back = not stateful
        self._context = lib.llama_init_from_model(model, self._context_params(threads))
        if not self._context:
            lib.llama_model_free(model)
            raise ModelError(
                f"llama.cpp cannot make a context window of {window:,} tokens: {take_errors()}.",
                "Try a smaller --window.",
            )
        self._memory = lib.llama_get_memory(self._context)
        self.can_shift = self.can_rewind and bool(lib.llama_memory_can_shift(self._memory)) and not _scales_keys(model)
        self._batch = _Batch(self.sequences)
        self._setup, self._threads = setup, threads
        self._positions = defaultdict[int, Positions](Positions)
        if setup.mtp:
            try:
                self.mtp_head = MtpHead(model, self._context, self._context_params(threads), self.vocab_size)
            except EngineError:
                self.close()
                raise

    def _context_params(self, threads: int) -> Any:
        params = lib.llama_context_default_params()
        params.n_ctx = max(self.window, MAX_STEP_TOKENS)  # llama.cpp caps the batch at n_ctx
        params.n_batch = params.n_ubatch = MAX_STEP_TOKENS
        params.n_outputs_max = MAX_STEP_LOGITS
        params.n_outputs_max_per_seq = 0
        params.n_seq_max = self.sequences
        params.kv_unified = True  # otherwise the window is divided among the sequences
        params.swa_full = False
        params.n_threads = params.n_threads_batch = threads
        params.no_perf = True
        return params

    def run(self, steps: Sequence[Step]) -> list[Logits]:
        """A batch holds tokens or embeddings, so each tile has its own. The text's logits are the last to be made."""
        tiles = {at: self._run_tile(step, step.image) for at, step in enumerate(steps) if step.image}
        texts = iter(self._run_text([step for step in steps if not step.image]) if len(tiles) < len(steps) else ())
        return [tiles[at] if at in tiles else next(texts) for at in range(len(steps))]

    def _run_text(self, steps: Sequence[Step]) -> list[Logits]:
        starts = [self._positions[step.sequence].at(step.position) for step in steps]
        status = lib.llama_decode(self._context, self._batch.fill(steps, starts))
        rows = self._logits(status, sum(step.logits for step in steps))
        if self.mtp_head:
            self.mtp_head.observe(steps)
        return split_logits(rows, steps)

    def _run_tile(self, step: Step, rows: TileRows) -> Logits:
        places = np.zeros((len(step.tokens), 4), np.int32)
        grid = self._positions[step.sequence].place(step.position, rows)
        places[:, : len(grid)] = grid.T
        batch = lib.llama_batch_ext_init(self._context)
        for row, place in zip(np.ascontiguousarray(rows.embeddings), places, strict=True):
            embedding = lib.llama_embd(row.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), 1, len(row))
            index = lib.llama_batch_ext_add_embd(batch, step.sequence, embedding)
            lib.llama_batch_ext_set_pos(batch, index, place.ctypes.data_as(ctypes.POINTER(ctypes.c_int32)))
            lib.llama_batch_ext_set_output_logits(batch, index, index >= len(places) - step.logits)
        lib.llama_set_causal_attn(self._context, rows.tile.is_causal)
        status = lib.llama_process(self._context, lib.LLAMA_PROCESS_TYPE_DECODE, batch)
        lib.llama_set_causal_attn(self._context, True)
        lib.llama_batch_ext_free(batch)
        return self._logits(status, step.logits).copy()

    def _logits(self, status: int, count: int) -> Logits:
        if status:
            raise EngineError(f"llama.cpp failed with status {status}: {take_errors()}.")
        if count:
            return np.ctypeslib.as_array(lib.llama_get_logits(self._context), (count, self.vocab_size))
        lib.llama_synchronize(self._context)  # so that progress and timings are true on a GPU
        return np.empty((0, self.vocab_size), np.float32)

    def open_encoder(self, path: Path) -> ImageEncoder:
        from localchat.backends.gguf.vision import MtmdEncoder  # a build may lack its library

        self._encoder = MtmdEncoder(path, self._model, self._setup, self.window, self._threads)
        return self._encoder

    def rewind(self, sequence: int, length: int) -> None:
        positions = self._positions[sequence] = self._positions[sequence].up_to(length)
        if not lib.llama_memory_seq_rm(self._memory, sequence, positions.at(length) or -1, -1):
            raise EngineError("llama.cpp refused to rewind its cache.")

    def shift(self, sequence: int, start: int, end: int) -> None:
        # The keys are only rotated by the next `run`, which must come before any `save`.
        lib.llama_memory_seq_rm(self._memory, sequence, start, end)
        lib.llama_memory_seq_add(self._memory, sequence, end, -1, start - end)

    def fork(self, source: int, target: int, length: int) -> None:
        positions = self._positions[target] = self._positions[source].up_to(length)
        lib.llama_memory_seq_cp(self._memory, source, target, 0, positions.at(length))

    def checkpoint(self, sequence: int) -> bytes:
        size = lib.llama_state_seq_get_size_ext(self._context, sequence, _PARTIAL_ONLY)
        state = bytes(size)  # filled in place, before anything else can see it
        lib.llama_state_seq_get_data_ext(self._context, _pointer(state), size, sequence, _PARTIAL_ONLY)
        return state

    def restore(self, sequence: int, checkpoint: bytes, length: int) -> None:
        data = _pointer(checkpoint)
        if not lib.llama_state_seq_set_data_ext(self._context, data, len(checkpoint), sequence, _PARTIAL_ONLY):
            raise EngineError(f"llama.cpp refused a checkpoint: {take_errors()}.")
        self.rewind(sequence, length)

    def save(self, sequence: int, path: Path) -> None:
        """The file has a place for tokens, which llama.cpp does not read. It holds the lags of the positions."""
        numbers = list(itertools.chain(*self._positions[sequence].lags))
        lags = (ctypes.c_int32 * len(numbers))(*numbers)
        if not lib.llama_state_seq_save_file(self._context, os.fsencode(path), sequence, lags, len(lags)):
            raise OSError(take_errors())

    def load(self, sequence: int, path: Path) -> bool:
        lags, count = (ctypes.c_int32 * _MAX_SAVED_NUMBERS)(), ctypes.c_size_t()
        file = os.fsencode(path)
        if lib.llama_state_seq_load_file(self._context, file, sequence, lags, len(lags), ctypes.byref(count)):
            self._positions[sequence] = Positions(np.reshape(lags[: count.value], (-1, 2)).tolist())
            return True
        self.rewind(sequence, 0)
        return False

    def close(self) -> None:
        if self._encoder:
            self._encoder.close()
        if self.mtp_head:
            self.mtp_head.close()
        lib.llama_free(self._context)
        lib.llama_model_free(self._model)


class _Override(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


def _expert_overrides(offload: Offload) -> ctypes.Array[_Override]:
    """The tensors that stay on the CPU though their layer does not, in a list that ends in an empty entry."""
    pattern = rf"^blk\.({'|'.join(map(str, offload.cpu_experts))}){GGUF_EXPERTS}"
    override = _Override(pattern.encode(), ggml.call("backend_cpu_buffer_type", ctypes.c_void_p))
    return (_Override * 2)(*[override] if offload.cpu_experts else [])


def _pointer(data: bytes) -> Any:
    return ctypes.cast(ctypes.c_char_p(data), ctypes.POINTER(ctypes.c_uint8))


def _scales_keys(model: Any) -> bool:
    """YaRN and LongRoPE scale each key as they rotate it, and llama.cpp scales it once more with every shift."""
    scaling = f"{metadata(model, 'general.architecture')}.rope.scaling"
    return metadata(model, f"{scaling}.type") == "yarn" or float(metadata(model, f"{scaling}.attn_factor") or 1) != 1


class _Batch:
    """A llama_batch over numpy arrays, so that filling it is a few slice assignments."""

    def __init__(self, sequences: int) -> None:
        self._tokens, self._positions = np.zeros((2, MAX_STEP_TOKENS), np.int32)
        self._ones = np.ones(MAX_STEP_TOKENS, np.int32)
        self._sequence_ids = np.arange(sequences, dtype=np.int32)
        self._sequence_pointers = np.zeros(MAX_STEP_TOKENS, np.uintp)
        self._wanted = np.zeros(MAX_STEP_TOKENS, np.int8)
        self._batch = batch = lib.llama_batch()
        arrays: dict[str, Any] = {
            "token": self._tokens,
            "pos": self._positions,
            "n_seq_id": self._ones,
            "seq_id": self._sequence_pointers,
            "logits": self._wanted,
        }
        for name, array in arrays.items():
            setattr(batch, name, array.ctypes.data_as(type(getattr(batch, name))))

    def fill(self, steps: Sequence[Step], first_positions: Sequence[int]) -> Any:
        if sum(len(s.tokens) for s in steps) > MAX_STEP_TOKENS or sum(s.logits for s in steps) > MAX_STEP_LOGITS:
            raise ValueError("a step past MAX_STEP_TOKENS or MAX_STEP_LOGITS would abort llama.cpp")
        end = 0
        for step, position in zip(steps, first_positions, strict=True):
            start, end = end, end + len(step.tokens)
            self._tokens[start:end] = step.tokens
            self._positions[start:end] = range(position, position + len(step.tokens))
            self._sequence_pointers[start:end] = self._sequence_ids[step.sequence :].ctypes.data
            self._wanted[start:end] = 0
            self._wanted[end - step.logits : end] = 1
        self._batch.n_tokens = end
        return self._batch
