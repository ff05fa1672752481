"""Chooses among torch's kernels for a quantized matrix: the fastest of those that give the right answer here."""

import bisect
import time
from collections.abc import Iterator
from typing import NamedTuple

import torch

from localchat.backends.torch import kernels
from localchat.backends.torch.kernels import Builder, Kernel
from localchat.backends.torch.matrix import Matrix
from localchat.errors import first_line

_CHECKED_ROWS = (1, 3, 16)  # of input: behind one name, torch has other kernels for other counts
_TOLERANCE = 0.05
_TIMED_ROWS = (1, 4, 16, 64)  # each stands for the counts up to it, and the last for all above too
_LAP_SECONDS, _LAP_CALLS, _LAPS = 0.003, 20, 3
_faults: dict[tuple[Builder, tuple[int, int], str, torch.dtype], str] = {}  # "" for a kernel that passed
_winners: dict[tuple[tuple[Builder, ...], tuple[int, int], str, torch.dtype], list[Builder]] = {}


class KernelChoice(NamedTuple):
    run: Kernel
    builder: Builder  # of the kernel for one row
    rejected: dict[str, str]  # those that might have been faster by name, each with what it did, as a clause


def best_kernel(matrix: Matrix, device: str, dtype: torch.dtype) -> KernelChoice:
    if matrix.bits == 8 and device != "cpu":
        return fastest_by_timing(matrix, device, dtype)
    rejected: dict[str, str] = {}
    builder, kernel = next(_working(matrix, device, dtype, rejected))
    return KernelChoice(kernel, builder, rejected)


def fastest_by_timing(matrix: Matrix, device: str, dtype: torch.dtype) -> KernelChoice:
    """Which one wins depends on the GPU, the shape and the rows of input. They share one copy of the weights."""
    rejected: dict[str, str] = {}
    working = dict(_working(matrix.copy_to(device), device, dtype, rejected))
    key = tuple(working), matrix.shape, device, dtype
    if key not in _winners:
        _winners[key] = [_fastest(working, _sample(rows, matrix).to(device, dtype)) for rows in _TIMED_ROWS]
    chosen, limits = [working[builder] for builder in _winners[key]], _TIMED_ROWS[:-1]
    return KernelChoice(lambda x: chosen[bisect.bisect_left(limits, x.shape[0])](x), _winners[key][0], rejected)


def _working(
    matrix: Matrix, device: str, dtype: torch.dtype, rejected: dict[str, str]
) -> Iterator[tuple[Builder, Kernel]]:
    """Some kernels are silently wrong at some shapes, so each shape's first is checked against plain arithmetic."""
    for builder in kernels.builders(matrix.bits, device):
        key = builder, matrix.shape, device, dtype
        if not _faults.get(key):
            try:
                kernel = builder(matrix, device, dtype)
                if key not in _faults:
                    _faults[key] = "" if _is_right(kernel, matrix, device, dtype) else "gave wrong results"
            except torch.OutOfMemoryError:  # no fault of the kernel's: the loader tries again with fewer layers
                raise
            except (AttributeError, RuntimeError) as error:  # not in this build, or not for this shape or device
                _faults[key] = f"failed ({first_line(error)})"
        if _faults[key]:
            rejected[builder.__name__.lstrip("_")] = _faults[key]
        else:
            yield builder, kernel
    yield kernels.plain, kernels.plain(matrix, device, dtype)


def _is_right(kernel: Kernel, matrix: Matrix, device: str, dtype: torch.dtype) -> bool:
    sample = torch.linspace(0, matrix.shape[0] - 1, 64).long()
    weights = matrix.rows(sample).dequantize(torch.float32).cpu()
    for rows in _CHECKED_ROWS:
        x = _sample(rows, matrix)
        wanted, found = x @ weights.T, kernel(x.to(device, dtype)).float().cpu()[:, sample]
        if not (found - wanted).norm() <= _TOLERANCE * wanted.norm():  # NaN too
            return False
    return True


def _sample(rows: int, matrix: Matrix) -> torch.Tensor:
    return torch.randn(rows, matrix.shape[1], generator=torch.Generator().manual_seed(0))


def _fastest(candidates: dict[Builder, Kernel], x: torch.Tensor) -> Builder:
    """They take turns, since a GPU that was idle speeds up as it works."""
    best = {builder: _seconds(kernel, x, 1) for builder, kernel in candidates.items()}
    for _ in range(_LAPS):
        for builder, kernel in candidates.items():
            calls = min(int(_LAP_SECONDS / best[builder]) + 1, _LAP_CALLS)
            best[builder] = min(best[builder], _seconds(kernel, x, calls))
    return min(best, key=best.__getitem__)


def _seconds(kernel: Kernel, x: torch.Tensor, calls: int) -> float:
    """Of each call, when they are queued one after another, as in a step."""
    started = time.perf_counter()
    for _ in range(calls):
        y = kernel(x)
    y[0, 0].item()  # waits for the GPU
    return (time.perf_counter() - started) / calls
