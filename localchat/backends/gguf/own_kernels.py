"""localchat's own CPU kernels, as a device that llama.cpp can put a model on."""

import ctypes

from localchat.backends.gguf import ggml
from localchat.backends.gguf.library import lib
from localchat.backends.kernels.library import Kernels, UnavailableError

# What kernels/src/ggml.h describes: llama-cpp-python's version, ggml's, and the size of a tensor with its header.
_KNOWN_VERSION = ("0.3.38", "1.0.0", 368)
# In the order of its `Ggml`.
_FUNCTIONS = (
    *("op_name", "is_contiguous", "is_quantized", "graph_plan", "graph_compute"),
    *("backend_dev_by_type", "backend_cpu_buffer_type", "backend_buft_is_host", "backend_buffer_get_usage"),
)


def own_device(kernels: Kernels) -> int:
    """A ggml_backend_dev_t. ggml's interface for devices is private, so any other version of it is refused."""
    version, overhead = ggml.call("version", ctypes.c_char_p), ggml.call("tensor_overhead", ctypes.c_size_t)
    found = lib.__version__, version.decode(), overhead
    functions = (ctypes.c_void_p * len(_FUNCTIONS))(*map(ggml.address, _FUNCTIONS))
    if found != _KNOWN_VERSION or not (device := kernels.ggml_device(functions)):
        raise UnavailableError(
            f"they need the ggml {_KNOWN_VERSION[1]} of llama-cpp-python {_KNOWN_VERSION[0]}, "
            f"and this is another: {found[1]}, of {found[0]}"
        )
    return int(device)
