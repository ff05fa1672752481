"""ggml's own functions, which llama-cpp-python does not wrap."""

import ctypes
import sys
from typing import Any

from localchat.backends.gguf.library import lib
from localchat.backends.kernels.library import UnavailableError


def address(name: str) -> int:
    libraries: list[Any] = [lib.llama_cpp._lib]
    if sys.platform == "win32":  # where a library does not show the functions of those that it uses
        libraries = [ctypes.CDLL(f"{part}.dll", winmode=0) for part in ("ggml", "ggml-base", "ggml-cpu")]
    for library in libraries:
        if function := getattr(library, f"ggml_{name}", None):
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    raise UnavailableError(f"this build of llama.cpp has no ggml_{name}")


def call(name: str, result: Any, *arguments: Any) -> Any:
    """The arguments are ctypes values."""
    return ctypes.CFUNCTYPE(result, *map(type, arguments))(address(name))(*arguments)
