"""The device and dtype for a model on torch."""

from pathlib import Path
from typing import NamedTuple

import torch

from localchat import hardware
from localchat.backends.base import BackendSetup
from localchat.messages import ModelSpec

_BFLOAT16_UNITS = ("avx512_bf16", "amx_bf16", "bf16")


class Probe(NamedTuple):
    """What torch can use here."""

    devices: list[str]
    fast_bfloat16: list[str]  # the devices among them that compute bfloat16 natively
    free_memory: int


def probe() -> Probe:
    devices, fast = ["cpu"], []
    if any(torch.cpu.get_capabilities().get(unit) for unit in _BFLOAT16_UNITS):
        fast.append("cpu")
    if torch.backends.mps.is_available():
        devices.insert(0, "mps")
        fast += ["mps"] if torch.backends.mps.is_macos_or_newer(14, 0) else []
    if torch.cuda.is_available():
        devices.insert(0, "cuda")
        fast += ["cuda"] if torch.cuda.is_bf16_supported(including_emulation=False) else []
    return Probe(devices, fast, hardware.free_memory())


def torch_setups(model: ModelSpec, wanted: str) -> list[BackendSetup]:
    found = probe()
    size = sum(file.stat().st_size for file in Path(model.path).glob("*.safetensors"))
    # Full weights are stored in 16 bits, so float32 doubles them; the rest is left for the window.
    float32_fits = model.quant != "full" or 2 * size < 0.7 * found.free_memory
    devices = hardware.devices_to_try(wanted, found.devices, "torch")
    return [BackendSetup(device, dtype) for device in devices for dtype in _dtypes(device, found, float32_fits)]


def _dtypes(device: str, found: Probe, float32_fits: bool) -> list[str]:
    """Fastest first. float16 overflows in some models, which the self-test catches."""
    if device in found.fast_bfloat16:
        fast = "bfloat16"
    elif device == "cpu":
        return ["float32"] if float32_fits else ["bfloat16"]  # emulated bfloat16 prefills four times slower
    else:
        fast = "float16"
    return [fast, "float32"] if float32_fits else [fast]
