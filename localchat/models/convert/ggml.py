"""llama.cpp's own encoders, so that our files hold the same bytes as the ones that its tools write."""

import ctypes
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import chdir
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from localchat.backends.gguf.ggml import address
from localchat.backends.gguf.library import lib
from localchat.errors import ModelError
from localchat.messages import Progress
from localchat.models.convert.checkpoint import Floats
from localchat.models.isolated import work_threads

_BUFFER_BYTES = 256 * 2**20  # llama.cpp would otherwise hold a whole embedding table as float32


def file_type(quant: str) -> int:
    return int(getattr(lib, "LLAMA_FTYPE_ALL_F32" if quant == "f32" else f"LLAMA_FTYPE_MOSTLY_{quant.upper()}"))


def encode_rows(values: Floats, encoding: GGMLQuantizationType, out: NDArray[np.uint8]) -> None:
    """Fill `out`, which is contiguous and of the encoded size. Other threads run meanwhile."""
    values = np.ascontiguousarray(values, np.float32)
    _quantize_chunk()(encoding, values.ctypes.data, out.ctypes.data, 0, *values.shape, None)


def requantize(source: Path, quant: str, target: Path, report: Callable[[Progress], None]) -> None:
    """Make a type that mixes encodings from a full-size GGUF file. This cannot be interrupted, only killed."""
    source, params = source.absolute(), lib.llama_model_quantize_default_params()
    params.ftype, params.nthread, params.max_buf_size = file_type(quant), work_threads(), _BUFFER_BYTES
    log: list[str] = []
    listener = lib.llama_log_callback(lambda _level, text, _data: log.append(text.decode(errors="replace")))
    lib.llama_log_set(listener, None)
    try:
        # By its name alone: on Windows, llama.cpp cannot write to a path with accents.
        with chdir(target.parent), ThreadPoolExecutor(1) as pool:
            job = pool.submit(lib.llama_model_quantize, os.fsencode(source), os.fsencode(target.name), params)
            running, size = True, source.stat().st_size
            while running:
                running = bool(wait([job], timeout=0.2).not_done)
                report(Progress(f"quantizing to {quant}", min(_bytes_done(log), size), size, "bytes"))
    finally:
        lib.llama_log_set(lib.llama_log_callback(), None)
    if job.result():
        raise ModelError(
            f"llama.cpp could not make {quant}: {''.join(log[-1:]).strip()}.", "Check that the disk has free space."
        )


def _bytes_done(log: list[str]) -> int:
    """llama.cpp's only sign of progress is the size that it logs for each finished tensor."""
    return int(2**20 * sum(float(match[1]) for line in log if (match := re.match(r"size = *([\d.]+) MiB", line))))


@cache
def _quantize_chunk() -> Any:
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    signature = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int, pointer, pointer, count, count, count, pointer)
    return signature(address("quantize_chunk"))
