"""Installs localchat with pipx, with the builds of torch and llama.cpp for this machine. Needs only Python."""

from __future__ import annotations

import argparse
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import urllib.request
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TORCH_WHEELS = "https://download.pytorch.org/whl"
INTERRUPTED = 130


def torch_build(system: str, processor: str, nvidia: bool) -> str | None:
    """None for the default wheel. That has CUDA on Linux, where it is several GB, and lacks it on Windows."""
    if system == "darwin" and processor != "arm64":
        sys.exit("torch is not built for Intel Macs. On Apple silicon, run this script with an arm64 Python.")
    return {("linux", False): "cpu", ("win32", True): "cu130"}.get((system, nvidia))


def next_steps(commands: Path) -> str:
    """How to run what is installed in the folder `commands`."""
    steps = '`localchat` to chat, or `localchat ask "QUESTION"` for one answer.'
    found = shutil.which("localchat")
    if found and Path(found).resolve() == _command(commands, "localchat").resolve():
        return f"localchat is installed. Run {steps}"
    if sys.platform == "win32":  # for PowerShell
        quoted = str(commands).replace("'", "''")
        now, pipx = f"$env:Path = '{quoted};' + $env:Path", f"& '{quoted}\\pipx.exe'"
    else:
        now, pipx = f'export PATH={shlex.quote(str(commands))}:"$PATH"', shlex.quote(str(commands / "pipx"))
    trouble = f"{found} comes before it on your PATH" if found else "that folder is not on your PATH yet"
    later = f"{'pipx' if shutil.which('pipx') else pipx} ensurepath{' --prepend --force' * bool(found)}"
    return (
        f"localchat is installed in {commands}, but {trouble}.\n"
        f"To fix that in this terminal:\n  {now}\n"
        f"And in all new ones:\n  {later}\n"
        f"Then run {steps}"
    )


def _pip_arguments() -> str:
    arguments = ["--prefer-binary"]
    build = torch_build(sys.platform, platform.machine(), "GPU" in _output("nvidia-smi", "--list-gpus"))
    if build and _reachable(f"{TORCH_WHEELS}/{build}/torch/"):
        arguments.append(f"--extra-index-url={TORCH_WHEELS}/{build}")
    elif build:
        _say(f"torch's {build} wheels cannot be reached, so pip installs the default build, which may be several GB.")
    return shlex.join(arguments)


def _reachable(url: str) -> bool:
    try:
        with urllib.request.urlopen(url, timeout=5):
            return True
    except OSError:
        return False


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""


def _run_quietly(*command: str) -> None:
    """Its output is shown only if it fails."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if done.returncode:
        sys.exit(f"{done.stdout}\nlocalchat was not installed. Fix the error above, and run this script again.")


def _command(folder: Path, name: str) -> Path:
    return folder / (f"{name}.exe" if sys.platform == "win32" else name)


def _pipx(scratch: Path) -> list[str]:
    """The user's own. Where there is none, a throwaway copy installs one, to set the PATH and uninstall with later."""
    if found := shutil.which("pipx"):
        return [found]
    venv.create(scratch, with_pip=True, symlinks=sys.platform != "win32")  # copies break many Pythons on macOS
    python = str(scratch / ("Scripts" if sys.platform == "win32" else "bin") / "python")
    _run_quietly(python, "-m", "pip", "install", "pipx")
    _run_quietly(python, "-m", "pipx", "install", "--python", sys.executable, "pipx")
    return [python, "-m", "pipx"]


def install() -> Path:
    """Returns the folder of the `localchat` command."""
    arguments = _pip_arguments()
    _say("Installing localchat and torch. That takes a few minutes.")
    os.environ["PIPX_DEFAULT_BACKEND"] = "pip"  # pipx would take uv if it is there, which refuses these arguments
    with tempfile.TemporaryDirectory() as scratch:
        pipx = _pipx(Path(scratch))
        _run_quietly(*pipx, "install", "--force", "--python", sys.executable, f"--pip-args={arguments}", str(ROOT))
        return Path(_output(*pipx, "environment", "--value", "PIPX_BIN_DIR"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gguf", action="store_true", help="add llama.cpp, for faster and smaller GGUF models")
    parser.add_argument("--ask", metavar="QUESTION", help="answer this question after installing")
    options = parser.parse_args()
    if sys.version_info < (3, 11):  # noqa: UP036 (this script is what an older Python meets first)
        sys.exit("localchat needs Python 3.11 or later. Run this script with one.")
    commands = install()
    steps = [["install-gguf"]] * options.gguf + [["ask", "--", options.ask]] * bool(options.ask)
    try:  # torch can answer even if llama.cpp could not be installed
        statuses = [subprocess.run([_command(commands, "localchat"), *step]).returncode for step in steps]
    finally:
        _say(f"\n{next_steps(commands)}")
    return next(filter(None, statuses), 0)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
