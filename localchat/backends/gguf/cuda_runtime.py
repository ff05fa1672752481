"""The CUDA libraries that torch's CUDA build brings. llama.cpp's prebuilt CUDA wheels need them, and have none."""

import ctypes
import re
import sys
from contextlib import suppress
from pathlib import Path

_LIBRARIES = ("cudart", "cublasLt", "cublas")  # cuBLAS last, or it may find another version of cuBLASLt by itself


def cuda_major() -> int:
    """The major version of CUDA that they are of, or 0 if there are none."""
    return max((int(re.findall(r"\d+", path.name)[-1]) for path in _find("cudart")), default=0)


def load_cuda_runtime() -> None:
    """The system then finds them by name when llama.cpp asks. torch is not imported."""
    for name in _LIBRARIES:
        for path in _find(name):
            with suppress(OSError):  # llama.cpp's own error will name the one that it lacks
                ctypes.CDLL(str(path))


def _find(name: str) -> list[Path]:
    patterns = f"nvidia/*/lib/lib{name}.so.[0-9][0-9]", f"torch/lib/{name}64_[0-9][0-9].dll"
    return [path for root in sys.path for pattern in patterns for path in Path(root).glob(pattern)]
