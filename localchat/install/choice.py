"""Which builds of llama.cpp are worth trying on a machine, best first. The installer and `doctor` both ask here."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from typing import NamedTuple

from localchat import hardware
from localchat.backends.builds import INSTALL_GGUF
from localchat.backends.gguf.cuda_runtime import cuda_major
from localchat.hardware import Gpu

MAKERS_INDEX = "https://abetlen.github.io/llama-cpp-python/whl"
KINDS = {"cuda": "CUDA", "vulkan": "Vulkan", "metal": "Metal", "cpu": "CPU"}
WITHOUT_AVX2 = "This llama.cpp does not use AVX2, which slows whatever it runs on the CPU. For one that does:"
_DEVICES = {"cuda": "cuda", "vulkan": "gpu", "metal": "mps", "cpu": "cpu"}
_KINDS_FOR_GPU = {"cuda": ["cuda", "vulkan"], "gpu": ["vulkan"], "mps": ["metal"]}
_CUDA_WHEELS = {12: "cu124", 13: "cu130"}  # each runs on any release of its major version
# ggml's options for x86, and numpy's name for what each needs.
_INSTRUCTIONS = {"SSE42": "SSE42", "AVX": "AVX", "AVX2": "AVX2", "BMI2": "AVX2", "FMA": "FMA3", "F16C": "F16C"}


class Toolchain(NamedTuple):
    system: str  # as sys.platform
    cpu_features: frozenset[str] = frozenset()
    compiler: bool = False
    glslc: bool = False  # Vulkan's shader compiler
    # Major versions of CUDA; 0 for none.
    nvcc: int = 0
    torch_cuda: int = 0
    driver_cuda: int = 0  # the newest that NVIDIA's driver runs


class Candidate(NamedTuple):
    kind: str
    wheel: str = ""  # its folder in the makers' index. With none, it is compiled here
    cmake_args: str = ""
    obstacle: str = ""  # why it cannot be tried, as a clause

    @property
    def device(self) -> str:
        """What it must prove to compute on."""
        return _DEVICES[self.kind]

    def __str__(self) -> str:
        if self.wheel:
            return f"the prebuilt {KINDS[self.kind]} wheel" + f" ({self.wheel})" * self.wheel[2:].isdigit()
        plain = "plain " * ("NATIVE=off" in self.cmake_args)
        return f"a {plain}{KINDS[self.kind]} build compiled here"


def find_toolchain() -> Toolchain:
    def major(pattern: str, *command: str) -> int:
        found = re.search(pattern, hardware.command_output(command))
        return int(found[1]) if found else 0

    compilers = os.environ.get("CXX", "c++"), "g++", "clang++"
    return Toolchain(
        sys.platform,
        hardware.cpu_features(),
        compiler=sys.platform == "win32" or any(map(shutil.which, compilers)),  # Visual Studio's is not on the PATH
        glslc=bool(shutil.which("glslc")),
        nvcc=major(r"release (\d+)", "nvcc", "--version"),
        torch_cuda=cuda_major(),
        driver_cuda=major(r"CUDA Version: (\d+)", "nvidia-smi"),
    )


def candidates(gpu: Gpu | None, tools: Toolchain) -> list[Candidate]:
    kinds = [*(_KINDS_FOR_GPU[gpu.device] if gpu else []), "cpu"]
    return [each for kind in kinds for each in of_kind(kind, tools)]


def of_kind(kind: str, tools: Toolchain) -> list[Candidate]:
    """A prebuilt wheel comes first for a GPU, as compiling for one takes long."""
    no_compiler = "" if tools.compiler else "there is no C++ compiler"
    if kind == "cuda":
        obstacle = _too_new(tools.nvcc, tools) or no_compiler if tools.nvcc else "there is no CUDA toolkit (nvcc)"
        return [*_cuda_wheels(tools), Candidate(kind, "", "-DGGML_CUDA=on", obstacle)]
    wheel = Candidate(kind, wheel=kind)
    if kind == "vulkan":
        obstacle = no_compiler if tools.glslc else "there is no Vulkan SDK (glslc)"
        return [wheel, Candidate(kind, "", "-DGGML_VULKAN=on", obstacle)]
    if kind == "metal":
        return [wheel, Candidate(kind, "", "-DGGML_METAL=on", no_compiler)]
    # The makers' wheel needs AVX2 and uses no more. A native build uses all that the compiler sees in this CPU, which
    # in a virtual machine can be more than works.
    lacking = [f"-DGGML_{name}=off" for name, feature in _INSTRUCTIONS.items() if feature not in tools.cpu_features]
    native = Candidate(kind, obstacle=no_compiler)
    plain = Candidate(kind, "", " ".join(["-DGGML_NATIVE=off -DGGML_METAL=off", *lacking]), no_compiler)
    return [native, wheel, plain] if tools.system == "linux" and tools.compiler else [wheel, native, plain]


def what_it_needs(gpu: Gpu, tools: Toolchain) -> str:
    """A sentence on what a build for `gpu` needs and no wheel brings."""
    if gpu.device == "mps":
        return "It needs macOS 14 and an arm64 Python."
    if gpu.device == "gpu" and tools.system == "linux":
        return "It needs a Vulkan driver, which on Debian, Ubuntu and Fedora is the package mesa-vulkan-drivers."
    return "It needs a current driver from the GPU's maker."


def command_for_avx2(device: str, tools: Toolchain) -> str:
    """Of the makers' wheels for a GPU, only Vulkan's is built with it."""
    if device == "cuda" and tools.nvcc:
        return f"{INSTALL_GGUF} cuda --compile"
    return f"{INSTALL_GGUF} {'cpu' if device == 'cpu' else 'vulkan'}"


def _cuda_wheels(tools: Toolchain) -> Iterator[Candidate]:
    """These have neither cudart nor cuBLAS, so one must be of the same major version as torch's or the toolkit's."""
    majors = [major for major in dict.fromkeys((tools.torch_cuda, tools.nvcc)) if major in _CUDA_WHEELS]
    for major in majors:
        yield Candidate("cuda", _CUDA_WHEELS[major], obstacle=_too_new(major, tools))
    if not majors:
        yield Candidate("cuda", "cuda", obstacle="it needs the CUDA libraries that torch's CUDA build brings")


def _too_new(major: int, tools: Toolchain) -> str:
    return f"NVIDIA's driver is too old for CUDA {major}" if 0 < tools.driver_cuda < major else ""
