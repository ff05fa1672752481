"""Installs localchat with pipx, with the builds of torch and llama.cpp for this machine. Needs only Python."""

from __future__ import annotations

import argparse
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import urllib.request
import venv
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
TORCH_WHEELS = "https://download.pytorch.org/whl"
LLAMA_WHEELS = "https://abetlen.github.io/llama-cpp-python/whl"
LLAMA_CUDA_VERSIONS = ("118", "121", "122", "123", "124", "125", "130", "132")


class Machine(NamedTuple):
    system: str  # as sys.platform
    processor: str
    nvidia: bool
    toolkit: str  # the CUDA toolkit's version, such as "124", which llama.cpp needs; "" if there is none


class Plan(NamedTuple):
    indexes: list[str]
    cmake_args: str
    notes: list[str]


def detect() -> Machine:
    toolkit = re.search(r"release (\d+)\.(\d+)", _output("nvcc", "--version"))
    nvidia = "GPU" in _output("nvidia-smi", "--list-gpus")
    return Machine(sys.platform, platform.machine(), nvidia, "".join(toolkit.groups()) if toolkit else "")


def plan(machine: Machine, gguf: bool, reachable: Callable[[str], bool]) -> Plan:
    """The default torch wheel has CUDA on Linux, where it is several GB, and lacks it on Windows."""
    if machine.system == "darwin" and machine.processor != "arm64":
        sys.exit("torch is not built for Intel Macs. On Apple silicon, run this script with an arm64 Python.")
    indexes, notes, cmake_args = [], [], "-DLLAVA_BUILD=OFF"
    build = {("linux", False): "cpu", ("win32", True): "cu130"}.get((machine.system, machine.nvidia))
    if build and reachable(f"{TORCH_WHEELS}/{build}/torch/"):
        indexes.append(f"{TORCH_WHEELS}/{build}")
    elif build:
        notes.append(
            f"torch's {build} wheels cannot be reached, so pip installs the default build, which may be several GB."
        )
    if not gguf:
        return Plan(indexes, cmake_args, notes)
    if machine.nvidia and machine.toolkit:
        build, cmake_args = f"cu{machine.toolkit}", f"{cmake_args} -DGGML_CUDA=on"
        ready = machine.toolkit in LLAMA_CUDA_VERSIONS
    else:
        build, ready = "metal" if machine.system == "darwin" else "cpu", True
        notes += ["Without the CUDA toolkit, GGUF models will run on the CPU."] * machine.nvidia
    # Compiled here, llama.cpp uses all that this CPU has, which its prebuilt CPU wheels cannot assume.
    compiles_better = build == "cpu" and machine.system == "linux" and shutil.which("c++")
    if ready and not compiles_better and reachable(f"{LLAMA_WHEELS}/{build}/llama-cpp-python/"):
        indexes.append(f"{LLAMA_WHEELS}/{build}")
    else:
        notes.append("llama.cpp will be compiled. That needs a C++ compiler, and takes up to ten minutes.")
    return Plan(indexes, cmake_args, notes)


def _reachable(url: str) -> bool:
    try:
        with urllib.request.urlopen(url, timeout=5):
            return True
    except OSError:
        return False


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""


def _run(*command: str) -> None:
    if status := subprocess.run(command).returncode:
        sys.exit(status)


def _pipx(scratch: Path) -> list[str]:
    """The user's own. Where there is none, a throwaway copy installs one, which `pipx inject` will need later."""
    if found := shutil.which("pipx"):
        return [found]
    venv.create(scratch, with_pip=True, symlinks=sys.platform != "win32")  # copies break many Pythons on macOS
    python = str(scratch / ("Scripts" if sys.platform == "win32" else "bin") / "python")
    _run(python, "-m", "pip", "install", "--quiet", "pipx")
    _run(python, "-m", "pipx", "install", "--quiet", "--python", sys.executable, "pipx")
    return [python, "-m", "pipx"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gguf", action="store_true", help="add llama.cpp, for faster and smaller GGUF models")
    parser.add_argument("--ask", metavar="QUESTION", help="answer this question after installing")
    options = parser.parse_args()
    if sys.version_info < (3, 11):  # noqa: UP036 (this script is what an older Python meets first)
        sys.exit("localchat needs Python 3.11 or later. Run this script with one.")
    chosen = plan(detect(), options.gguf, _reachable)
    for note in chosen.notes:
        print(note, file=sys.stderr)
    os.environ.setdefault("CMAKE_ARGS", chosen.cmake_args)
    os.environ.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(os.cpu_count() or 1))
    os.environ["PIPX_DEFAULT_BACKEND"] = "pip"  # pipx would take uv if it is there, which refuses these arguments
    pip_arguments = shlex.join(["--prefer-binary", *(f"--extra-index-url={index}" for index in chosen.indexes)])
    with tempfile.TemporaryDirectory() as scratch:
        pipx, package = _pipx(Path(scratch)), f"{ROOT}{'[gguf]' * options.gguf}"
        _run(*pipx, "install", "--force", "--python", sys.executable, f"--pip-args={pip_arguments}", package)
        commands = Path(_output(*pipx, "environment", "--value", "PIPX_BIN_DIR"))
    if options.ask:
        _run(str(commands / "localchat"), "ask", options.ask)


if __name__ == "__main__":
    main()
