"""Installs the first build of llama.cpp that proves to work. Until one has, the installed build is left alone."""

import importlib.util
import os
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory

from localchat import hardware
from localchat.backends.builds import INSTALL_GGUF, LLAMA_CPP_VERSION, python_command
from localchat.config import folder
from localchat.errors import ModelError
from localchat.install.choice import KINDS, Candidate
from localchat.install.probe import Build, probe_build
from localchat.messages import Notice, Report
from localchat.server.state import log_path, open_log

_LOG = "install-gguf"
_PACKAGE = "llama-cpp-python"


def install_best(choices: Sequence[Candidate], index: str, report: Report, *, keep: bool, crashed: bool) -> Build:
    """With `keep`, the installed build stays if none better works. One that `crashed` never comes back.

    One that only lacks libmtmd is replaced, but never by a build for a slower device.
    """
    if not importlib.util.find_spec("pip"):
        raise ModelError("This Python has no pip.", f"Add it, and try again:\n  {python_command()} -m ensurepip")
    spec = importlib.util.find_spec("llama_cpp")
    banned = _cpu_code(Path(spec.origin).parent) if crashed and spec and spec.origin else None
    current = probe_build("gguf", report) if spec and keep and not crashed else None
    if current and current.error:
        report(Notice(f"The installed llama.cpp does not work: {current.error}."))
    folder("cache").mkdir(parents=True, exist_ok=True)
    working = current if current and current.version == LLAMA_CPP_VERSION else None
    to_match = None  # the device of a working build that lacks libmtmd
    for choice in choices:
        if working and not to_match and choice.device in working.devices:
            if not working.lacks_mtmd:
                report(Notice("Keeping the installed llama.cpp, which passed its check."))
                return working
            report(Notice("The installed llama.cpp lacks libmtmd, which images need."))
            to_match = choice.device
        if to_match not in (None, choice.device):
            break
        if choice.obstacle:
            report(Notice(f"Skipping {choice}: {choice.obstacle}."))
            continue
        report(Notice(f"Trying {choice}." + (f" {_compile_time(choice)}" if not choice.wheel else "")))
        # Not in the system's temporary folder, which may be small, or refuse to run libraries.
        with TemporaryDirectory(prefix=f"{_LOG}-", dir=folder("cache"), ignore_cleanup_errors=True) as scratch:
            wheel = _fetch(choice, index, Path(scratch))
            build = _check(choice, wheel, banned, report) if isinstance(wheel, Path) else Build("", [], wheel)
            if to_match and build.lacks_mtmd and not build.error:
                build = build._replace(error="it lacks libmtmd too")
            if not build.error:
                _install("--force-reinstall", "--no-deps", str(wheel))
                return build
        report(Notice(f"  Not used: {build.error}."))
    if to_match:
        raise ModelError(
            "No build of llama.cpp with libmtmd works here, so the installed one stays, for text.",
            f"Fix one of the causes above, and run `{INSTALL_GGUF}` again. Models with the tag :int8 see without it.",
        )
    raise ModelError(
        "No build of llama.cpp that was tried works here, so none was installed.",
        f"Fix one of the causes above, and run `{INSTALL_GGUF}` again. Models with the tag :int8 work without it.",
    )


def _compile_time(choice: Candidate) -> str:
    return f"That can take {'ten minutes' if choice.kind in ('cpu', 'metal') else 'half an hour'}."


def _fetch(choice: Candidate, index: str, scratch: Path, use_cache: bool = True) -> Path | str:
    """Its wheel, or why there is none.

    All builds have one name and version, so pip would take any for any other. It is given only one place to look.
    """
    if choice.wheel:
        page = f"{index.rstrip('/')}/{choice.wheel}/{_PACKAGE}/"
        options, variables = ["--no-index", "--only-binary=:all:", "--retries=1"], {"PIP_FIND_LINKS": page}
        failure = f"{page} cannot be reached, or has no wheel for this machine"
    else:
        cmake_args = f"{choice.cmake_args} {os.environ.get('CMAKE_ARGS', '')}".strip()
        # pip's cache ignores CMAKE_ARGS, so it may only keep and give the default build.
        use_cache = use_cache and not cmake_args
        options = ["--prefer-binary"] if use_cache else [f"--no-binary={_PACKAGE}", "--no-cache-dir"]
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(hardware.default_threads())
        variables = {"CMAKE_ARGS": cmake_args, "CMAKE_BUILD_PARALLEL_LEVEL": jobs}
        failure = f"pip could not fetch and compile it (see {log_path(_LOG)})"
    _pip("wheel", "--no-deps", f"--wheel-dir={scratch}", *options, f"{_PACKAGE}=={LLAMA_CPP_VERSION}", **variables)
    wheel = next(scratch.glob("*.whl"), None)
    if wheel and use_cache and not choice.wheel and not _has_mtmd(wheel):  # earlier versions cached such a build
        wheel.unlink()
        return _fetch(choice, index, scratch, use_cache=False)
    return wheel or failure


def _has_mtmd(wheel: Path) -> bool:
    with zipfile.ZipFile(wheel) as archive:
        return any(name.startswith("llama_cpp/lib/") and "mtmd" in name for name in archive.namelist())


def _check(choice: Candidate, wheel: Path, banned: list[int] | None, report: Report) -> Build:
    unpacked = wheel.with_name("unpacked")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(unpacked)
    if banned and _cpu_code(unpacked / "llama_cpp") == banned:
        return Build("", [], "it has the same code as the build that crashed")
    for package in distributions(path=[str(unpacked)]):
        if needs := [requirement for requirement in package.requires or () if "extra ==" not in requirement]:
            _install(*needs)
    build = probe_build("gguf", report, unpacked)
    if build.error or choice.device in build.devices:
        return build
    why = f" ({build.why_no_gpu})" if build.why_no_gpu else ""
    return build._replace(error=f"it found no GPU that {KINDS[choice.kind]} can use{why}")


def _cpu_code(package: Path) -> list[int]:
    return sorted({zlib.crc32(path.read_bytes()) for path in package.glob("lib/*ggml-cpu*")})


def _install(*arguments: str) -> None:
    if not _pip("install", *arguments):
        raise ModelError(
            f"pip could not install into {sys.prefix} (see {log_path(_LOG)}).",
            "Check the network and the free space. Run `localchat stop`, as files may be in use, and try again.",
        )


def _pip(*arguments: str, **variables: str) -> bool:
    command = [sys.executable, "-P", "-m", "pip", *arguments]
    with open_log(_LOG) as log:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | variables)
    return done.returncode == 0
