"""`doctor`: what this machine has, what the installed builds can use of it, and how to fix the difference."""

import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import NamedTuple

import click

from localchat import __version__, client, hardware
from localchat.backends.builds import INSTALL_GGUF, LIBRARIES, WITHOUT_MTMD, has_gguf, torch_command
from localchat.cli.options import json_option
from localchat.cli.terminal import StatusLine, print_json, print_table
from localchat.config import folder, load_settings
from localchat.errors import LocalchatError
from localchat.hardware import Gpu, Machine
from localchat.install import choice
from localchat.install.probe import Build, probe_build
from localchat.server.rpc import Status, UnresponsiveError
from localchat.text import human_size, printable

_TORCH_CUDA_INDEX = "https://download.pytorch.org/whl/cu130"


class Finding(NamedTuple):
    problem: str
    command: str = ""


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check the hardware and the installation. Exits with 1 if it finds a problem."""
    machine, backends = hardware.detect(), ["torch", "gguf"] if has_gguf() else ["torch"]
    with StatusLine() as status:
        builds = {LIBRARIES[backend]: probe_build(backend, status.show) for backend in backends}
    problems, service = [*build_problems(machine, builds), *_storage_problems()], client.status()
    advice = list(build_advice(machine, builds))
    if service and not service.responding:
        problems.append(Finding(f"{UnresponsiveError.of(service.pid).cause} End it:", "localchat stop"))
    kernels, fallbacks = kernels_in_use(builds)
    recall_id, recall, recall_problems = _recall()
    problems += recall_problems
    if as_json:
        engines = {name: build._asdict() for name, build in builds.items()}
        listed = [problem._asdict() for problem in problems]
        report = {"version": __version__, "machine": asdict(machine), "engines": engines, "problems": listed}
        in_use = {"kernels": kernels, "kernel_fallbacks": fallbacks, "recall_model": recall_id}
        print_json(report | in_use | {"advice": [finding._asdict() for finding in advice]})
    else:
        print_table(_rows(machine, builds, kernels, recall, service))
        for fallback in fallbacks:
            print(printable(f"\n{fallback}"))
        for problem, command in [*advice, *(problems or [Finding("No problems found.")])]:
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


def _recall() -> tuple[str | None, str, list[Finding]]:
    """The id of the recall model in use, the same in words, and what is wrong with its setting."""
    from localchat.models.recall import missing_recall, recall_model

    try:
        settings = load_settings()
    except LocalchatError:  # which is among the problems already
        return None, "unknown", []
    try:
        model = recall_model(settings)
    except LocalchatError as error:
        return None, "does not work", [Finding(str(error))]
    if model:
        return model.id, f"by words, and by meaning with {model.id}", []
    return None, f"by words only. {missing_recall(settings) or 'The setting recall_model is none.'}", []


def _rows(
    machine: Machine, builds: dict[str, Build], kernels: str, recall: str, service: Status | None
) -> Iterator[tuple[str, str]]:
    gpu = machine.gpu
    yield "localchat", f"{__version__}, Python {platform.python_version()}, {machine.system}"
    yield "CPU", f"{machine.cpu}, {machine.threads} threads"
    yield "Memory", f"{human_size(machine.free_memory)} free of {human_size(machine.total_memory)}"
    yield "GPU", f"{gpu.name} ({gpu.device}), {human_size(gpu.free_memory)} free" if gpu else "none found"
    for name, build in builds.items():
        yield name, f"{build.version}, can use: {', '.join(build.devices)}" if build.devices else "does not work"
    if "llama.cpp" not in builds:
        yield "llama.cpp", f"not installed. For GGUF models: {INSTALL_GGUF}"
    elif not builds["llama.cpp"].error:
        yield "libmtmd", "missing, so no images" if builds["llama.cpp"].lacks_mtmd else "works, for images"
    yield "Kernels", kernels
    yield "Recall", recall
    yield "Service", f"process {service.pid}" if service else "not running; it starts when needed"
    yield "Data", str(folder("data"))
    yield "Logs", str(folder("state"))


def build_problems(machine: Machine, builds: dict[str, Build]) -> Iterator[Finding]:
    gpu, torch, llama_cpp = machine.gpu, builds["torch"], builds.get("llama.cpp")
    if torch.error:
        yield Finding(f"torch does not work: {torch.error}. Reinstall it:", torch_command())
    elif gpu and gpu.device == "cuda" and torch.devices == ["cpu"]:
        command = torch_command(f"--index-url {_TORCH_CUDA_INDEX}")
        yield Finding(f"torch cannot use the {gpu.name}. Update its driver, and install the CUDA build:", command)
    elif gpu and gpu.device == "mps" and torch.devices == ["cpu"]:
        yield Finding(f"torch cannot use the {gpu.name}. It needs macOS 14 and an arm64 Python. Then:", torch_command())
    if llama_cpp and llama_cpp.error:
        yield Finding(f"llama.cpp does not work: {llama_cpp.error}. Replace it:", INSTALL_GGUF)
    elif gpu and not gpu.is_integrated:
        yield from _idle(gpu, llama_cpp)


def build_advice(machine: Machine, builds: dict[str, Build]) -> Iterator[Finding]:
    """What could be better, but is no fault. Most laptops have an integrated GPU, and it may be no faster."""
    llama_cpp = builds.get("llama.cpp")
    if machine.gpu and machine.gpu.is_integrated:
        yield from _idle(machine.gpu, llama_cpp)
    if llama_cpp and llama_cpp.lacks_mtmd:
        yield Finding(f"{WITHOUT_MTMD} To add it:", INSTALL_GGUF)
    if llama_cpp and llama_cpp.lacks_avx2:
        yield Finding(choice.WITHOUT_AVX2, choice.command_for_avx2(llama_cpp.devices[0], choice.find_toolchain()))


def _idle(gpu: Gpu, llama_cpp: Build | None) -> Iterator[Finding]:
    if llama_cpp and llama_cpp.devices == ["cpu"]:
        why = f"this build of llama.cpp cannot use it{f' ({llama_cpp.why_no_gpu})' * bool(llama_cpp.why_no_gpu)}"
        state = f"The {gpu.name} sits idle with GGUF models: {why}."
    elif not llama_cpp and gpu.device == "gpu":
        state = f"The {gpu.name} sits idle: torch cannot use it, and llama.cpp is not installed."
    else:
        return
    tools = choice.find_toolchain()
    first = next(each for each in choice.candidates(gpu, tools) if not each.obstacle)
    yield Finding(f"{state} {choice.what_it_needs(gpu, tools)} This tries {first} first:", INSTALL_GGUF)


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
