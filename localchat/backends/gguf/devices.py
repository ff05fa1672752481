"""The devices that this build of llama.cpp can use."""

from ctypes import c_char_p, c_int, c_size_t, c_void_p, pointer

from localchat import hardware
from localchat.backends.base import BackendSetup
from localchat.backends.gguf import ggml
from localchat.backends.gguf.library import lib

_BUILDS = {"CUDA": "cuda", "MTL": "mps", "Metal": "mps"}
_DISCRETE, _INTEGRATED = 1, 2  # as ggml numbers the types of device


def usable_devices() -> list[str]:
    """A GPU reached another way (Vulkan, ROCm, SYCL) is called "gpu", and only chosen automatically."""
    if not lib.llama_supports_gpu_offload():
        return ["cpu"]
    build = lib.llama_print_system_info().decode()
    return [next((device for name, device in _BUILDS.items() if f"{name} :" in build), "gpu"), "cpu"]


def gguf_gpu(device: str) -> hardware.Gpu | None:
    """As one, the GPUs that llama.cpp spreads a model over: the discrete ones, or else the integrated ones."""
    count = ggml.call("backend_dev_count", c_size_t)
    handles = [c_void_p(ggml.call("backend_dev_get", c_void_p, c_size_t(index))) for index in range(count)]
    for kind in (_DISCRETE, _INTEGRATED):
        found = [_describe(handle) for handle in handles if ggml.call("backend_dev_type", c_int, handle) == kind]
        if total := sum(total for _, total, _ in found):
            name, free = " and ".join(name for name, _, _ in found), sum(free for _, _, free in found)
            return hardware.Gpu(device, name, total, free, shared=kind == _INTEGRATED or device == "mps")
    return None


def _describe(handle: c_void_p) -> tuple[str, int, int]:
    free, total = c_size_t(), c_size_t()
    ggml.call("backend_dev_memory", None, handle, pointer(free), pointer(total))
    return ggml.call("backend_dev_description", c_char_p, handle).decode(errors="replace"), total.value, free.value


def gguf_setups(wanted: str) -> list[BackendSetup]:
    return [
        BackendSetup(device) for device in hardware.devices_to_try(wanted, usable_devices(), "this build of llama.cpp")
    ]
