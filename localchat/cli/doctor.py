"""`doctor`: what this machine has, what the installed builds can use of it, and how to fix the difference."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import NamedTuple

import click

from localchat import __version__, client, hardware
from localchat.backends.builds import LLAMA_CPP, Build, install_command
from localchat.cli.options import json_option
from localchat.cli.terminal import StatusLine, print_json, print_table
from localchat.config import folder, load_settings
from localchat.errors import LocalchatError
from localchat.hardware import Machine
from localchat.server.rpc import Status, UnresponsiveError
from localchat.text import human_size, printable

_TORCH = '"torch>=2.13,<2.14"'
_TORCH_CUDA_INDEX = "https://download.pytorch.org/whl/cu130"
_CMAKE_FLAGS = {"cuda": "-DGGML_CUDA=on", "mps": "-DGGML_METAL=on", "gpu": "-DGGML_VULKAN=on"}


class Finding(NamedTuple):
    problem: str
    command: str = ""


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check the hardware and the installation. Exits with 1 if it finds a problem."""
    from localchat.models.isolated import run_isolated

    machine = hardware.detect()
    with StatusLine() as status:
        probe = "localchat.backends.builds:find_builds"
        builds: dict[str, Build] = run_isolated(probe, phase="checking the engines", report=status.show)
    problems, service = [*build_problems(machine, builds), *_storage_problems()], client.status()
    if service and not service.responding:
        problems.append(Finding(f"{UnresponsiveError.of(service.pid).cause} End it:", "localchat stop"))
    kernels, fallbacks = kernels_in_use(builds)
    if as_json:
        engines = {name: build._asdict() for name, build in builds.items()}
        listed = [problem._asdict() for problem in problems]
        report = {"version": __version__, "machine": asdict(machine), "engines": engines, "problems": listed}
        print_json(report | {"kernels": kernels, "kernel_fallbacks": fallbacks})
    else:
        print_table(_rows(machine, builds, kernels, service))
        for fallback in fallbacks:
            print(printable(f"\n{fallback}"))
        for problem, command in problems or [Finding("No problems found.")]:
            print(printable(f"\n{problem}" + f"\n  {command}" * bool(command)))
    if problems:
        raise click.exceptions.Exit(1)


def kernels_in_use(builds: dict[str, Build]) -> tuple[str, list[str]]:
    """What quantized models run on here, and a sentence for each engine or model that cannot use our kernels."""
    from localchat.backends.kernels.library import find_kernels
    from localchat.backends.kernels.verdicts import failures, verdicts_folder

    unused = "localchat's own kernels are not used"
    with suppress(LocalchatError):  # which is among the problems
        if not load_settings().kernels:
            return "stock", [f"{unused}, as the setting kernels is false."]
    fallbacks = [
        f"{unused} with {' or '.join(name for name in builds if builds[name].why_stock == why)}, as {why}."
        for why in dict.fromkeys(build.why_stock for build in builds.values() if build.why_stock)
    ]
    kernels = next((build.kernels for build in builds.values() if build.kernels != "stock"), "stock")
    for failed in failures(find_kernels()) if kernels != "stock" else ():
        fallbacks.append(f"{unused} for {failed.model}, as {failed.failure}. To try again, delete {verdicts_folder()}")
    return kernels, fallbacks


def _rows(
    machine: Machine, builds: dict[str, Build], kernels: str, service: Status | None
) -> Iterator[tuple[str, str]]:
    gpu = machine.gpu
    yield "localchat", f"{__version__}, Python {platform.python_version()}, {machine.system}"
    yield "CPU", f"{machine.cpu}, {machine.threads} threads"
    yield "Memory", f"{human_size(machine.free_memory)} free of {human_size(machine.total_memory)}"
    yield "GPU", f"{gpu.name} ({gpu.device}), {human_size(gpu.free_memory)} free" if gpu else "none found"
    for name, build in builds.items():
        yield name, f"{build.version}, can use: {', '.join(build.devices)}" if build.devices else "does not load"
    if "llama.cpp" not in builds:
        yield "llama.cpp", f"not installed. For GGUF models: {install_command(LLAMA_CPP)}"
    yield "Kernels", kernels
    yield "Service", f"process {service.pid}" if service else "not running; it starts when needed"
    yield "Data", str(folder("data"))
    yield "Logs", str(folder("state"))


def build_problems(machine: Machine, builds: dict[str, Build]) -> Iterator[Finding]:
    gpu = machine.gpu
    for name, build in builds.items():
        reinstall = install_command(_TORCH if name == "torch" else LLAMA_CPP, "--force-reinstall --no-cache-dir")
        if build.error:
            yield Finding(f"{name} does not load: {build.error}. Reinstall it:", reinstall)
        elif gpu is None or build.devices != ["cpu"]:
            continue
        elif name == "llama.cpp":
            flag = _CMAKE_FLAGS[gpu.device]
            setting = f'$env:CMAKE_ARGS="{flag}";' if sys.platform == "win32" else f"CMAKE_ARGS={flag}"
            toolkit = ", with the CUDA toolkit installed" * (gpu.device == "cuda")
            yield Finding(
                f"llama.cpp was built without support for the {gpu.name}. Rebuild it{toolkit}:",
                f"{setting} {reinstall}",
            )
        elif gpu.device == "cuda":
            command = install_command(_TORCH, f"--force-reinstall --index-url {_TORCH_CUDA_INDEX}")
            yield Finding(f"torch cannot use the {gpu.name}. Update its driver, and install the CUDA build:", command)
        elif gpu.device == "mps":
            yield Finding(f"torch cannot use the {gpu.name}. It needs macOS 14 and an arm64 Python. Then:", reinstall)


def _storage_problems() -> Iterator[Finding]:
    from localchat.chats.store import ChatStore

    for kind in ("data", "cache", "state"):
        try:
            folder(kind).mkdir(mode=0o700, parents=True, exist_ok=True)
            # Not by tempfile, which on Windows tries names for hours in a folder that refuses them.
            test_file = folder(kind) / f"doctor-{os.getpid()}"
            try:
                test_file.write_bytes(b"test")
            finally:
                test_file.unlink(missing_ok=True)
        except OSError as error:
            yield Finding(f"Cannot write in {folder(kind)}: {error.strerror}. Fix that, or set LOCALCHAT_HOME.")
    try:
        load_settings()
        with ChatStore() as store:
            store.latest()
    except LocalchatError as error:
        yield Finding(str(error))
