"""torch's ways to multiply by quantized weights."""

import warnings
from collections.abc import Callable

import torch

from localchat.backends.torch.matrix import GROUP, Matrix

Kernel = Callable[[torch.Tensor], torch.Tensor]  # (rows, in) to (rows, out), in the input's dtype
Builder = Callable[[Matrix, str, torch.dtype], Kernel]

_MANY_ROWS = 32  # from here on, widening the weights costs less than a kernel that is made for one row
_DEQUANTIZED_ROWS = 2048  # of weights at a time
_CUBLAS_ROWS = 32  # of input: CUDA's `_int_mm` refuses 16 or fewer, and some GPUs a count that is not round

# fbgemm is reached through a deprecated corner of torch. When that goes, the next kernel takes over.
warnings.filterwarnings("ignore", message=".*deprecated", module=__name__)


def builders(bits: int, device: str) -> list[Builder]:
    """Those that should work here, on a CPU fastest first."""
    if bits == 4:
        return [_int4_cpu if device == "cpu" else _int4_gpu]
    if device != "cpu":
        return [_int8pack_mm, _padded_int_mm] if device == "cuda" else [_int8pack_mm]
    # `_int_mm` needs no packing, so it loads sooner; without VNNI it is a slow loop.
    cpu = torch.cpu.get_capabilities()
    usable: dict[Builder, object] = {_int_mm: cpu.get("avx512_vnni"), _fbgemm: cpu.get("avx2"), _int8_weights: True}
    return [builder for builder in usable if usable[builder]]


def plain(matrix: Matrix, device: str, dtype: torch.dtype) -> Kernel:
    own = matrix.copy_to(device)
    return lambda x: _dequantized_matmul(x, own)


def _dequantized_matmul(x: torch.Tensor, matrix: Matrix) -> torch.Tensor:
    parts = (matrix.rows(slice(at, at + _DEQUANTIZED_ROWS)) for at in range(0, matrix.shape[0], _DEQUANTIZED_ROWS))
    return torch.cat([x @ part.dequantize(x.dtype).T for part in parts], dim=1)


def _with_quantized_input(multiply: Kernel, peak: int, refine_from: int, dtype: torch.dtype) -> Kernel:
    """Rounds each row of the input to within `peak`.

    Given `refine_from` rows or more, what rounding takes from the first goes in as one more row. That row is a reply's
    own token, or a prompt's first, which every later one attends to and which has the largest outliers.
    """

    def run(x: torch.Tensor) -> torch.Tensor:
        scale = x.abs().amax(1, keepdim=True).float().div_(peak).clamp_(min=1e-30)
        scaled = x / scale
        rounded = scaled.round()
        if x.shape[0] < refine_from:
            return multiply(rounded).mul_(scale).to(dtype)
        y = multiply(torch.cat((rounded, scaled[:1].sub_(rounded[:1]).mul_(2 * peak))))
        y[0].add_(y[-1], alpha=1 / (2 * peak))
        return y[:-1].mul_(scale).to(dtype)

    return run


def _int_mm(matrix: Matrix, device: str, dtype: torch.dtype) -> Kernel:
    """A second row would double the cost of a lone one."""
    codes, scales = matrix.codes.clone().T, matrix.scales.T.clone()
    return _with_quantized_input(lambda x: torch._int_mm(x.to(torch.int8), codes) * scales, 127, 2, dtype)


def _padded_int_mm(matrix: Matrix, device: str, dtype: torch.dtype) -> Kernel:
    """On a GPU's tensor cores. The second row is free, as it takes the place of padding."""
    own = matrix.copy_to(device)
    codes, scales = own.codes.T, own.scales.T.float()

    def multiply(x: torch.Tensor) -> torch.Tensor:
        padded = torch.nn.functional.pad(x.to(torch.int8), (0, 0, 0, -x.shape[0] % _CUBLAS_ROWS))
        return torch._int_mm(padded, codes)[: x.shape[0]] * scales

    return _with_quantized_input(multiply, 127, 1, dtype)


def _fbgemm(matrix: Matrix, device: str, dtype: torch.dtype) -> Kernel:
    """Inputs get 7 bits, as sums of wider ones saturate under AVX2. A second row is next to free."""
    torch.backends.quantized.engine = "fbgemm"
    zeros = torch.zeros(matrix.shape[0], dtype=torch.long)
    weights = torch._make_per_channel_quantized_tensor(matrix.codes, matrix.scales.flatten().double(), zeros, 0)
    packed = torch.ops.quantized.linear_prepack(weights, None)
    multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default
    return _with_quantized_input(lambda x: multiply(x, 1.0, 64, packed), 63, 1, dtype)


def _half(device: str, dtype: torch.dtype) -> torch.dtype:
    """The CPU's weight-only kernels are many times slower on float32 input."""
    return torch.bfloat16 if device == "cpu" else dtype


def _int8pack_mm(matrix: Matrix, device: str, dtype: torch.dtype) -> Kernel:
    return _weight_only(matrix.copy_to(device), _half(device, dtype), dtype)


def _int8_weights(matrix: Matrix, device: str, dtype: torch.dtype) -> Kernel:
    own = matrix.copy_to(device)
    few = _weight_only(own, _half(device, dtype), dtype)
    return lambda x: _dequantized_matmul(x, own) if x.shape[0] >= _MANY_ROWS else few(x)


def _weight_only(matrix: Matrix, half: torch.dtype, dtype: torch.dtype) -> Kernel:
    scales = matrix.scales.flatten().to(half)
    return lambda x: torch._weight_int8pack_mm(x.to(half), matrix.codes, scales).to(dtype)


def _scales_and_zeros(matrix: Matrix, device: str, dtype: torch.dtype) -> torch.Tensor:
    scales = matrix.scales.T.to(device, dtype)
    return torch.stack((scales, torch.zeros_like(scales)), dim=-1).contiguous()  # (groups, rows, 2)


def _int4_cpu(matrix: Matrix, device: str, dtype: torch.dtype) -> Kernel:
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(matrix.nibbles().int(), 1)
    half = _half(device, dtype)
    scales = _scales_and_zeros(matrix, device, half)
    return lambda x: torch._weight_int4pack_mm_for_cpu(x.to(half), packed, GROUP, scales).to(dtype)


def _int4_gpu(matrix: Matrix, device: str, dtype: torch.dtype) -> Kernel:
    packed = torch._convert_weight_to_int4pack(matrix.codes.to(device), 2)
    half = torch.bfloat16 if device == "cuda" else dtype
    scales = _scales_and_zeros(matrix, device, half)
    return lambda x: torch._weight_int4pack_mm(x.to(half), packed, GROUP, scales).to(dtype)
