"""The devices that this build of torch can use."""

from typing import NamedTuple

import torch

from localchat import hardware
from localchat.backends.base import BackendSetup
from localchat.backends.dtypes import dtypes_to_try
from localchat.messages import ModelSpec


class Probe(NamedTuple):
    """What torch can use here."""

    devices: list[str]
    bfloat16_gpus: list[str]  # the GPUs among them that compute bfloat16 natively


def probe() -> Probe:
    devices, native = ["cpu"], []
    if torch.backends.mps.is_available():
        devices.insert(0, "mps")
        native += ["mps"] if torch.backends.mps.is_macos_or_newer(14, 0) else []
    if torch.cuda.is_available():
        devices.insert(0, "cuda")
        native += ["cuda"] if torch.cuda.is_bf16_supported(including_emulation=False) else []
    return Probe(devices, native)


def torch_gpu(device: str) -> hardware.Gpu | None:
    if device != "cuda" or not torch.cuda.device_count():
        return None
    free, total = torch.cuda.mem_get_info()
    return hardware.Gpu(device, torch.cuda.get_device_name(), total, free)


def torch_setups(model: ModelSpec, wanted: str, parameters: int) -> list[BackendSetup]:
    found, free = probe(), hardware.free_memory()
    return [
        BackendSetup(device, dtype)
        for device in hardware.devices_to_try(wanted, found.devices, "torch")
        for dtype in dtypes_to_try(model.kind, model.quant, parameters, device, free, device in found.bfloat16_gpus)
    ]
