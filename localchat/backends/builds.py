"""The builds of torch and llama.cpp that are installed, and the commands that install others."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from localchat.errors import ModelError, first_line

LLAMA_CPP = '"llama-cpp-python>=0.3.38,<0.3.39"'


class Build(NamedTuple):
    version: str
    devices: list[str]
    error: str = ""
    kernels: str = "stock"  # what quantized models run on, on the CPU
    why_stock: str = ""


def has_gguf() -> bool:
    return importlib.util.find_spec("llama_cpp") is not None


def require_gguf() -> None:
    if not has_gguf():
        command = install_command(LLAMA_CPP)
        raise ModelError(
            "GGUF models need the gguf extra.", f"Install it (this needs a C++ compiler) with:\n  {command}"
        )


def install_command(requirement: str, options: str = "") -> str:
    under_pipx = Path(sys.prefix, "pipx_metadata.json").exists()
    if under_pipx and not options:
        return f"pipx inject localchat {requirement}"
    call = "& " if sys.platform == "win32" else ""  # PowerShell would take a quoted path for a string
    pip = "pipx runpip localchat" if under_pipx else f'{call}"{sys.executable}" -m pip'
    return " ".join(filter(None, [pip, "install", options, requirement]))


def find_builds(_report: object) -> dict[str, Build]:
    """Imports both libraries, so it belongs in a process of its own."""
    builds = {"torch": _build("torch", "torch", _torch_devices)}
    if has_gguf():
        builds["llama.cpp"] = _build("llama-cpp-python", "gguf", _gguf_devices)
    return builds


def _build(package: str, backend: str, devices: Callable[[], list[str]]) -> Build:
    from importlib.metadata import version

    from localchat.backends.kernels.library import UnavailableError
    from localchat.backends.loading import own_kernels

    try:
        build = Build(version(package), devices())
    except Exception as error:  # a broken native library raises many kinds
        return Build("", [], first_line(error))
    try:
        return build._replace(kernels=own_kernels(backend).name)
    except UnavailableError as error:
        return build._replace(why_stock=error.reason)


def _torch_devices() -> list[str]:
    from localchat.backends.torch.devices import probe

    return probe().devices


def _gguf_devices() -> list[str]:
    from localchat.backends.gguf.devices import usable_devices

    return usable_devices()
