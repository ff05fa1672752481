"""Builds a model from a quantized folder, one matrix at a time, so that the full-size one is never in memory."""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import nn
from transformers import AutoModelForCausalLM

from localchat.backends.kernels.library import Kernels
from localchat.backends.torch.kernel_choice import best_kernel
from localchat.backends.torch.kernels import Kernel
from localchat.backends.torch.matrix import FORMAT_VERSION, Matrix, rotate
from localchat.backends.torch.offload import device_of
from localchat.backends.torch.own_kernels import own_linear
from localchat.errors import ModelError


class QuantizedLinear(nn.Module):
    def __init__(self, multiply: Kernel, like: Any, blank: torch.Tensor, rejected: dict[str, str]) -> None:
        super().__init__()
        self.multiply, self.bias, self.rejected_kernels = multiply, like.bias, rejected
        self.weight = blank  # model code asks it for the dtype and device
        self._biased = like.bias is not None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.multiply(x)
        return y + self.bias if self._biased else y


class QuantizedEmbedding(nn.Module):
    """It stays mapped from its file, so only the rows in use take memory."""

    def __init__(self, matrix: Matrix, factor: float, blank: torch.Tensor) -> None:
        super().__init__()
        self._matrix, self._factor, self.weight = matrix, factor, blank

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        rows = rotate(self._matrix.rows(ids.flatten().cpu()).dequantize(torch.float32)) * self._factor
        return rows.view(*ids.shape, -1).to(self.weight)


class _Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: dict[str, Path] = {}
        for file in sorted(path.glob("model*.safetensors")):  # not the "._" files that macOS puts on FAT disks
            with safe_open(file, "pt") as tensors:
                self.files |= dict.fromkeys(tensors.keys(), file)

    def tensor(self, name: str) -> torch.Tensor:
        """Mapped anew each time, so that the pages that were read go when the tensor does."""
        if name not in self.files:
            raise ModelError(f"{self.path} lacks {name}.", "Quantize the model again.")
        with safe_open(self.files[name], "pt") as tensors:
            tensor: torch.Tensor = tensors.get_tensor(name)
        return tensor

    def matrix(self, name: str) -> Matrix:
        return Matrix(self.tensor(f"{name}.codes"), self.tensor(f"{name}.scales"))


def kernel_warnings(model: nn.Module) -> list[str]:
    """A sentence for each of torch's kernels that some layer had to do without."""
    layers = [module for module in model.modules() if isinstance(module, QuantizedLinear)]
    faults = {name: fault for layer in layers for name, fault in layer.rejected_kernels.items()}
    return [f"torch's {name} kernel {fault}, so some layers run on a slower one." for name, fault in faults.items()]


def _release_freed_memory() -> None:
    """Packing frees copies that lie between the kept weights, and glibc would hold on to nearly half as much again."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@torch.no_grad()
def load_quantized(
    path: Path,
    config: Any,
    device: str,
    dtype: torch.dtype,
    kernels: Kernels | None,
    devices: dict[str, str] | None = None,
) -> Any:
    """With `devices`, the quantized matrices go where that map says."""
    made = config.localchat_quant
    if made["version"] > FORMAT_VERSION:
        raise ModelError(f"{path} was quantized by a newer localchat.", "Upgrade, or quantize the model again.")
    folder, blank = _Folder(path), torch.empty(0, dtype=dtype, device=device)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=dtype)

    def replacement(name: str) -> nn.Module:
        _release_freed_memory()
        old, matrix = model.get_submodule(name), folder.matrix(made["tied"].get(name, name))
        if matrix.shape != tuple(old.weight.shape):
            raise ModelError(f"{path} has {name} in another shape than its config.json.", "Quantize the model again.")
        if isinstance(old, nn.Embedding):
            return QuantizedEmbedding(matrix, float(folder.tensor(f"{name}.factor")), blank)
        if kernels:
            return QuantizedLinear(own_linear(kernels, matrix), old, blank, {})
        where = device_of(name, devices) if devices else device
        run, _, rejected = best_kernel(matrix, where, dtype)
        return QuantizedLinear(lambda x: run(rotate(x)).view(*x.shape[:-1], -1), old, blank.to(where), rejected)

    names = [name for name, _ in model.named_modules() if f"{made['tied'].get(name, name)}.codes" in folder.files]
    # torch packs a matrix on one core. Our own kernels use them all.
    with ThreadPoolExecutor(torch.get_num_threads() if device == "cpu" and not (kernels or devices) else 1) as pool:
        for name, module in zip(names, list(pool.map(replacement, names)), strict=True):
            model.set_submodule(name, module)
    model.to_empty(device=device)
    model.initialize_weights()  # for buffers that are not saved, such as the rotary frequencies
    for name, tensor in model.state_dict().items():
        tensor.copy_(folder.tensor(name))
    return model.eval().requires_grad_(False)
