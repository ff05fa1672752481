"""Quantized weights as they are stored: version 1 of the `int8` and `int4` formats.

Each row is first multiplied, block by block, by a Hadamard matrix, and so is each input at run time. The product is
the same, but outliers are spread over their block, so both sides round with far less error.
"""

import math
from functools import cache
from typing import NamedTuple

import torch

FORMAT_VERSION = 1
GROUP = 32  # 4-bit weights that share a scale
_MAX_BLOCK = 128


class Matrix(NamedTuple):
    """8 bits: int8 (rows, columns) with a scale a row. 4 bits: uint8 (rows, columns / 2) with a scale a group."""

    codes: torch.Tensor
    scales: torch.Tensor  # (rows, 1) or (rows, groups)

    @property
    def bits(self) -> int:
        return 8 if self.codes.dtype == torch.int8 else 4

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.codes.shape[1] * 8 // self.bits

    def rows(self, index: slice | torch.Tensor) -> "Matrix":
        return Matrix(self.codes[index], self.scales[index])

    def copy_to(self, device: str) -> "Matrix":
        """Always a copy on the CPU, as some kernels need it aligned. One that is on a GPU already is shared."""
        return Matrix(*(tensor.to(device, copy=device == "cpu") for tensor in self))

    def nibbles(self) -> torch.Tensor:
        """4-bit codes from 0 to 15, of which 8 means zero. The high half of a byte comes first."""
        return torch.stack((self.codes >> 4, self.codes & 15), dim=-1).flatten(1)

    def dequantize(self, dtype: torch.dtype) -> torch.Tensor:
        """Still rotated."""
        values = self.codes.to(dtype) if self.bits == 8 else self.nibbles().to(dtype) - 8
        return values.view(*self.scales.shape, -1).mul_(self.scales[..., None]).flatten(1)


@cache
def hadamard(columns: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """For rows of this width. It is its own inverse."""
    matrix = torch.ones(1, 1, dtype=torch.float64)
    while len(matrix) < math.gcd(columns, _MAX_BLOCK):
        matrix = torch.cat((torch.cat((matrix, matrix), 1), torch.cat((matrix, -matrix), 1)))
    return (matrix / math.sqrt(len(matrix))).to(dtype).to(device)


def rotate(x: torch.Tensor) -> torch.Tensor:
    """(..., columns) to (rows, columns)."""
    columns = x.shape[-1]
    matrix = hadamard(columns, x.dtype, x.device)
    return torch.mm(x.reshape(-1, matrix.shape[0]), matrix).view(-1, columns)


def round_8(rows: torch.Tensor) -> Matrix:
    """Rows that are already rotated, to 8 bits."""
    scales = (rows.abs().amax(1, keepdim=True) / 127).clamp(min=1e-30)
    return Matrix((rows / scales).round().to(torch.int8), scales)
