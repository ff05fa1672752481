"""A projector, through llama.cpp's mtmd."""

import ctypes
import math
import os
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from llama_cpp import mtmd_cpp as mtmd

from localchat.backends.base import BackendSetup
from localchat.backends.gguf.library import lib, log_callback, take_errors
from localchat.backends.gguf.own_kernels import own_device
from localchat.backends.limits import MAX_STEP_TOKENS
from localchat.backends.vision import Embeddings, Grid, ImageEncoder, Tile, max_image_tokens, thick_enough
from localchat.errors import EngineError, InputError, ModelError

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

_SHRINK = 0.98  # beyond what the count of tokens asks for, as sizes are rounded to whole patches


class MtmdEncoder(ImageEncoder):
    def __init__(self, path: Path, model: Any, setup: BackendSetup, window: int, threads: int) -> None:
        mtmd.mtmd_log_set(log_callback, None)
        params = mtmd.mtmd_context_params_default()
        params.n_threads, params.print_timings, params.warmup = threads, False, False
        is_split = bool(setup.offload and setup.offload.is_split)  # then the GPU is full
        params.use_gpu = bool(setup.kernels) or not (setup.device == "cpu" or is_split)
        params.device = own_device(setup.kernels) if setup.kernels else None
        self._context = mtmd.mtmd_init_from_file(os.fsencode(path), model, params)
        if not self._context and setup.device != "cpu":  # no room was kept for it on the GPU
            params.use_gpu = False
            self._context = mtmd.mtmd_init_from_file(os.fsencode(path), model, params)
        if not self._context:
            raise ModelError(f"llama.cpp cannot load {path.name}: {take_errors()}.", "Download the model again.")
        self._width = lib.llama_model_n_embd_inp(model)
        self._is_causal = not mtmd.mtmd_decode_use_non_causal(self._context, None)
        self._most_tokens = (
            max_image_tokens(window) if self._is_causal else min(max_image_tokens(window), MAX_STEP_TOKENS)
        )

    def layout(self, width: int, height: int) -> list[int | Tile]:
        chunks, parts = self._within_limit(width, height), list[int | Tile]()
        for chunk in chunks.all:
            if chunk in chunks.tiles:
                grid = partial(_grid, chunks, chunk) if mtmd.mtmd_decode_use_mrope(self._context) else None
                parts.append(Tile(_tokens(chunk), mtmd.mtmd_input_chunk_get_n_pos(chunk), grid, self._is_causal))
            else:
                count = ctypes.c_size_t()
                parts += mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))[: count.value]
        return parts

    def prepare(self, picture: "Picture") -> Callable[[int], Embeddings]:
        size = self._within_limit(*picture.size).size
        chunks = _Chunks(self._context, size, picture.resize(size).tobytes())

        def encode(number: int) -> Embeddings:
            chunk = chunks.tiles[number]
            if mtmd.mtmd_encode_chunk(self._context, chunk):
                raise EngineError(f"llama.cpp cannot encode the image: {take_errors()}.")
            rows: Embeddings = np.ctypeslib.as_array(
                mtmd.mtmd_get_output_embd(self._context), (_tokens(chunk), self._width)
            )
            return rows.copy()

        return encode

    def close(self) -> None:
        mtmd.mtmd_free(self._context)

    def _within_limit(self, width: int, height: int) -> "_Chunks":
        """Scaled here, as mtmd's own limit on tokens also changes how it cuts up the images of tiled models."""
        width, height = thick_enough(width, height)
        best = _Chunks(self._context, (width, height))
        while best.largest > self._most_tokens and max(width, height) > 1:
            scale = math.sqrt(self._most_tokens / best.largest) * _SHRINK
            width, height = max(int(width * scale), 1), max(int(height * scale), 1)
            if (smaller := _Chunks(self._context, (width, height))).largest < best.largest:
                best = smaller
        if not self._is_causal and best.largest > MAX_STEP_TOKENS:
            raise InputError(
                f"This model needs {best.largest:,} tokens of an image at once, and the limit is {MAX_STEP_TOKENS}.",
                "Crop the image nearer to a square, or choose another model.",
            )
        return best


class _Chunks:
    """An image as mtmd cuts it up. Without pixels, its tiles can only be counted."""

    def __init__(self, context: Any, size: tuple[int, int], pixels: bytes | None = None) -> None:
        self.size = size
        bitmap = mtmd.mtmd_bitmap_init(*size, ctypes.cast(ctypes.c_char_p(pixels), ctypes.POINTER(ctypes.c_uint8)))
        chunks, marker = mtmd.mtmd_input_chunks_init(), mtmd.mtmd_get_marker(context)
        weakref.finalize(self, mtmd.mtmd_input_chunks_free, chunks)
        text = mtmd.mtmd_input_text(marker, len(marker), False, True)
        failed = mtmd.mtmd_tokenize(context, chunks, ctypes.byref(text), (mtmd.mtmd_bitmap_p_ctypes * 1)(bitmap), 1)
        mtmd.mtmd_bitmap_free(bitmap)
        if failed:
            raise InputError(f"llama.cpp cannot take this image: {take_errors()}.", "Crop it, or try another.")
        self.all = [mtmd.mtmd_input_chunks_get(chunks, at) for at in range(mtmd.mtmd_input_chunks_size(chunks))]
        self.tiles = [one for one in self.all if mtmd.mtmd_input_chunk_get_type(one) != mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT]
        self.largest = max(map(_tokens, self.tiles))


def _tokens(chunk: Any) -> int:
    return int(mtmd.mtmd_input_chunk_get_n_tokens(chunk))


def _grid(_owner: _Chunks, chunk: Any, start: int) -> Grid:
    image = mtmd.mtmd_input_chunk_get_tokens_image(chunk)
    places = (mtmd.mtmd_image_tokens_get_decoder_pos(image, start, at) for at in range(_tokens(chunk)))
    return np.array([(place.t, place.y, place.x, place.z) for place in places], np.int32).T
