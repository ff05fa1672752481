"""Installs what the checks need into .venv, then runs them all. Arguments go to pytest."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BIN = ROOT / ".venv" / ("Scripts" if sys.platform == "win32" else "bin")
INSTALL = "--constraint", "packaging/pins.txt", "--editable", ".[gguf,test]"
C_FILES = [*ROOT.glob("localchat/**/*.[ch]"), *ROOT.glob("benchmarks/*.c")]


def run(program: str, *arguments: str) -> None:
    print("+", program, *arguments, flush=True)
    if status := subprocess.run([BIN / program, *arguments], cwd=ROOT).returncode:
        sys.exit(status)


def main() -> None:
    if not any(BIN.glob("pip*")):
        venv.create(BIN.parent, with_pip=True, symlinks=sys.platform != "win32")  # copies break many Pythons on macOS
    os.environ.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(os.cpu_count() or 1))
    run("python", "-m", "pip", "install", "--quiet", *INSTALL)
    if not any(BIN.parent.glob("**/llama_cpp/lib/*mtmd*")):  # pip had a build without its vision part
        run("python", "-m", "pip", "uninstall", "--quiet", "--yes", "llama-cpp-python")
        run("python", "-m", "pip", "install", "--quiet", "--no-cache-dir", *INSTALL)
    run("ruff", "check", ".")
    run("ruff", "format", "--check", ".")
    run("clang-format", "--dry-run", "--Werror", *map(str, C_FILES))
    run("mypy")
    run("lint-imports")
    run("python", "-m", "compileall", "-q", "localchat")  # the tests start it hundreds of times
    run("pytest", *sys.argv[1:])


if __name__ == "__main__":
    main()
