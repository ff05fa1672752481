"""What a build of torch or llama.cpp can do, found by running it in a process of its own."""

import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from localchat.backends.builds import LIBRARIES, IllegalInstructionError, is_illegal_instruction
from localchat.backends.kernels.library import UnavailableError
from localchat.errors import LocalchatError, ModelError, cause_of
from localchat.messages import Progress
from localchat.models.isolated import run_isolated

_ILLEGAL_INSTRUCTION = "it died of an illegal instruction, as it was built for another CPU"
_MOST_SECONDS = 300  # a driver may compile the kernels for a new GPU first


class Build(NamedTuple):
    version: str
    devices: list[str]
    error: str = ""  # why it does not work, as a clause
    kernels: str = "stock"  # what quantized models run on, on the CPU
    why_stock: str = ""
    why_no_gpu: str = ""  # if llama.cpp said
    lacks_avx2: bool = False  # though this CPU has it
    lacks_mtmd: bool = False  # its library for images


def probe_build(backend: str, report: Callable[[Progress], None], unpacked: Path | None = None) -> Build:
    """The installed one, or the wheel that is `unpacked` in a folder. A crash or a hang is its `error`."""
    phase, deadline = f"checking {LIBRARIES[backend]}", time.monotonic() + _MOST_SECONDS

    def wait(progress: Progress) -> None:
        if time.monotonic() > deadline:
            raise ModelError(f"it hung for {_MOST_SECONDS} s.")
        report(progress)

    try:
        build: Build = run_isolated(f"{__name__}:run", backend, unpacked, phase=phase, report=wait, backend=backend)
    except IllegalInstructionError:
        return Build("", [], _ILLEGAL_INSTRUCTION)
    except LocalchatError as error:
        return Build("", [], error.cause.removeprefix(f"Failed while {phase}: ").rstrip("."))
    return build


def run(backend: str, unpacked: Path | None, _report: object) -> Build:
    from localchat.backends.loading import own_kernels

    if unpacked:
        sys.path.insert(0, str(unpacked))
    try:
        build = _run_llama_cpp() if backend == "gguf" else _run_torch()
    except Exception as error:  # a broken native library raises many kinds
        cause = cause_of(error).removeprefix("llama.cpp does not load: ").rstrip(".")
        return Build("", [], _ILLEGAL_INSTRUCTION if is_illegal_instruction(cause) else cause)
    try:
        return build._replace(kernels=own_kernels(backend).name)
    except UnavailableError as error:
        return build._replace(why_stock=error.reason)


def _run_torch() -> Build:
    from localchat.backends.torch.devices import probe

    return Build(version("torch"), probe().devices)


def _run_llama_cpp() -> Build:
    from localchat import hardware
    from localchat.backends.gguf.devices import usable_devices
    from localchat.backends.gguf.library import lib, take_errors
    from localchat.install.trial import compute_on

    devices, complaint = usable_devices(), take_errors(default="")
    compute_on(devices)
    lacks_avx2 = "AVX2" in hardware.cpu_features() and b"AVX2 = 1" not in lib.llama_print_system_info()
    return Build(lib.__version__, devices, why_no_gpu=complaint, lacks_avx2=lacks_avx2, lacks_mtmd=not _loads_mtmd())


def _loads_mtmd() -> bool:
    try:
        import llama_cpp.mtmd_cpp  # noqa: F401
    except (OSError, RuntimeError, AttributeError):  # the library is absent, is damaged, or is of another version
        return False
    return True
