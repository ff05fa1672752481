"""The devices that this build of llama.cpp can use."""

from localchat import hardware
from localchat.backends.base import BackendSetup
from localchat.backends.gguf.library import lib

_BUILDS = {"CUDA": "cuda", "MTL": "mps", "Metal": "mps"}


def usable_devices() -> list[str]:
    """A GPU reached another way (Vulkan, ROCm, SYCL) is called "gpu", and only chosen automatically."""
    if not lib.llama_supports_gpu_offload():
        return ["cpu"]
    build = lib.llama_print_system_info().decode()
    return [next((device for name, device in _BUILDS.items() if f"{name} :" in build), "gpu"), "cpu"]


def gguf_setups(wanted: str) -> list[BackendSetup]:
    return [
        BackendSetup(device) for device in hardware.devices_to_try(wanted, usable_devices(), "this build of llama.cpp")
    ]
