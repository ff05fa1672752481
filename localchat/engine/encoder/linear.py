"""A linear layer on numpy arrays: in 8 bits on localchat's kernels, or else in float32."""

from collections.abc import Callable

import numpy as np

from localchat.backends.kernels.library import Dtype, Format, Kernels, PackedMatrix
from localchat.models.convert.checkpoint import Floats

Linear = Callable[[Floats], Floats]  # (tokens, columns) to (tokens, rows)

_BLOCK = 32
_Q8_0 = np.dtype([("scale", "<f2"), ("codes", "i1", _BLOCK)])
_CACHE_LINE = 64
_MAX_ERROR = 0.05  # rounding gives about 0.01


def linear(weight: Floats, kernels: Kernels | None) -> Linear:
    if kernels and weight.shape[1] % _BLOCK == 0:
        own, probe = _on_kernels(weight, kernels), weight[:2]
        wanted = probe @ weight.T
        if np.linalg.norm(own(probe) - wanted) <= _MAX_ERROR * np.linalg.norm(wanted):
            return own
    return lambda x: x @ weight.T


def _on_kernels(weight: Floats, kernels: Kernels) -> Linear:
    (rows, columns), values = weight.shape, weight.reshape(-1, _BLOCK)
    memory = np.empty(len(values) * _Q8_0.itemsize + _CACHE_LINE, np.uint8)
    blocks = np.frombuffer(memory, _Q8_0, len(values), -memory.ctypes.data % _CACHE_LINE)
    scales = np.ascontiguousarray(np.abs(values).T).max(0) / 127  # numpy is slow to reduce short rows
    blocks["scale"], blocks["codes"] = scales, np.rint(values / np.maximum(scales, 1e-30)[:, None])
    packed = PackedMatrix(blocks.ctypes.data, None, Format.Q8_0, rows, columns)
    packed.held = memory  # it lives as long as the pointer to it
    if not kernels.pack(packed, False):
        raise MemoryError

    def run(x: Floats) -> Floats:
        x, out = np.ascontiguousarray(x), np.empty((len(x), rows), np.float32)
        if not kernels.matmul(packed, x.ctypes.data, out.ctypes.data, len(x), Dtype.FLOAT32):
            raise MemoryError
        return out

    return run
