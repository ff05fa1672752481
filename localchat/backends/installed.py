"""Which GPU the installed builds were made for, told from their files: importing one takes seconds."""

import importlib.util
import re
from functools import cache
from pathlib import Path

_PACKAGES = {"gguf": "llama_cpp", "torch": "torch"}
_GPU_LIBRARY = re.compile(r"(?:ggml-|torch_)(cuda|hip|metal|sycl|vulkan)\.")


def can_use(backend: str, device: str) -> bool:
    """Whether the backend's build can use a GPU that `hardware.find_gpu` gave this `device`."""
    if device == "mps":
        return backend == "torch" or "metal" in _gpu_libraries(backend)
    wanted = {"cuda", "vulkan"} if device == "cuda" else {"hip", "sycl", "vulkan"}
    return not wanted.isdisjoint(_gpu_libraries(backend))


@cache
def _gpu_libraries(backend: str) -> frozenset[str]:
    package = importlib.util.find_spec(_PACKAGES[backend])
    files = Path(package.origin).parent.glob("lib/*") if package and package.origin else ()
    return frozenset(found[1] for file in files if (found := _GPU_LIBRARY.search(file.name)))
