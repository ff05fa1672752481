"""torch tensors through localchat's own CPU kernels."""

from collections.abc import Callable

import numpy as np
import torch

from localchat.backends.kernels.library import HEAD_SIZES, Attention, Dtype, Format, Heads, Kernels, PackedMatrix
from localchat.backends.torch.matrix import GROUP, Matrix

DTYPES = {torch.float32: Dtype.FLOAT32, torch.float16: Dtype.FLOAT16, torch.bfloat16: Dtype.BFLOAT16}
_CACHE_LINE = 64


def own_linear(kernels: Kernels, matrix: Matrix) -> Callable[[torch.Tensor], torch.Tensor]:
    """From (..., columns), not yet rotated, to (..., rows)."""
    rows, columns = matrix.shape
    if matrix.bits == 8:
        held = _aligned(rows, columns), matrix.scales.to(torch.float32, copy=True)
        held[0].copy_(matrix.codes.view(torch.uint8))
        packed = PackedMatrix(held[0].data_ptr(), held[1].data_ptr(), Format.INT8, rows, columns)
    else:  # each group's scale goes before its codes
        parts = matrix.scales.bfloat16().view(-1, 1), matrix.codes.view(torch.bfloat16).view(-1, GROUP // 4)
        blocks = _aligned(len(parts[0]), 2 + GROUP // 2)
        held = blocks, torch.cat(parts, 1, out=blocks.view(torch.bfloat16))
        packed = PackedMatrix(blocks.data_ptr(), None, Format.INT4, rows, columns)
    packed.held = held  # the tensors live as long as the pointers to them
    _require(kernels.pack(packed, False))

    def run(x: torch.Tensor) -> torch.Tensor:
        x = x.contiguous()
        out = x.new_empty((*x.shape[:-1], rows))
        _require(kernels.matmul(packed, x.data_ptr(), out.data_ptr(), x.numel() // columns, DTYPES[x.dtype]))
        return out

    return run


def covers_heads(model: torch.nn.Module) -> bool:
    return all(module.head_dim in HEAD_SIZES for name, module in model.named_modules() if name.endswith(".self_attn"))


def can_attend(query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> bool:
    is_dense = query.stride(3) == keys.stride(3) == values.stride(3) == 1
    return query.shape[3] == values.shape[3] in HEAD_SIZES and keys.dtype == values.dtype and is_dense


def own_attention(
    kernels: Kernels,
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    scale: float,
    window: int,
    mask: torch.Tensor | None = None,
) -> torch.Tensor:
    """From (1, heads, tokens, size) to (1, tokens, heads, size). The queries are those of the last keys.

    They see earlier keys within the `window`, or else those that a (1, 1, tokens, length) `mask` is true for.
    """
    _, heads, tokens, size = query.shape
    out = query.new_empty((1, tokens, heads, size))
    tensors = _heads(query, 2, 1), _heads(keys, 2, 1), _heads(values, 2, 1), _heads(out, 1, 2)
    sizes = tokens, keys.shape[2], heads, keys.shape[1], size
    attention = Attention(*tensors, DTYPES[query.dtype], DTYPES[keys.dtype], *sizes, scale, window)
    if mask is not None:
        added = torch.zeros(mask.shape, dtype=torch.float16).masked_fill_(~mask, -torch.inf)
        attention.mask = added.data_ptr()
    _require(kernels.attention(attention))
    return out


def _heads(tensor: torch.Tensor, token_axis: int, head_axis: int) -> Heads:
    strides, size = tensor.stride(), tensor.itemsize
    return Heads(tensor.data_ptr(), strides[token_axis] * size, strides[head_axis] * size)


def _aligned(rows: int, row_bytes: int) -> torch.Tensor:
    """From numpy, which asks Linux for huge pages."""
    memory = np.empty(rows * row_bytes + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return torch.from_numpy(memory[start : start + rows * row_bytes]).view(rows, row_bytes)


def _require(done: bool) -> None:
    if not done:
        raise MemoryError("memory ran out")
