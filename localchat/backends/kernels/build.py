"""Compiles the kernels, once for each instruction set. The package's build runs this file, so it imports no other."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).with_name("src")
BUILT = Path(__file__).with_name("lib")
FAILURE = BUILT / "failure.txt"
# The fastest first, each with zig's name for a CPU that has it.
INSTRUCTION_SETS = {
    "avx512-vnni": "x86_64_v4+avx512vnni",
    "avx-vnni": "x86_64_v3+avxvnni",
    "avx512": "x86_64_v4",
    "avx2": "x86_64_v3",
}
# Without contraction, the same source gives the same bits wherever it is inlined.
_FLAGS = "-std=gnu23 -O3 -s -shared -fPIC -pthread -fvisibility=hidden -ffp-contract=off -fno-strict-aliasing"
_WARNINGS = "-Wall -Wextra -Werror -Wno-missing-field-initializers"


def is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def library_path(instruction_set: str) -> Path:
    return BUILT / f"{instruction_set}.{'dll' if sys.platform == 'win32' else 'so'}"


def build(target: Path = BUILT) -> str:
    """Returns why it failed, which it also leaves in `target`, or "". localchat works either way."""
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache, ThreadPoolExecutor() as pool:
        failure = max(pool.map(lambda name: _compile(name, target, cache), INSTRUCTION_SETS))
    if failure:
        (target / FAILURE.name).write_text(failure, "utf-8")
    return failure


def _compile(instruction_set: str, target: Path, cache: str) -> str:
    command = [sys.executable, "-m", "ziglang", "cc", f"-mcpu={INSTRUCTION_SETS[instruction_set]}"]
    command += [*_FLAGS.split(), *_WARNINGS.split(), *map(str, sorted(SOURCES.glob("*.c")))]
    command += ["-o", str(target / library_path(instruction_set).name)]
    variables = os.environ | {"ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache}
    done = subprocess.run(command, env=variables, capture_output=True, encoding="utf-8", errors="replace")
    return (done.stderr.strip() or f"the compiler ended with status {done.returncode}") if done.returncode else ""
