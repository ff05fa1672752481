"""Converting a model to q8_0, against llama.cpp's two steps; and `localchat list` with 50 models.

    python benchmarks/convert.py [--model MODEL] [--llama-cpp SOURCE [--python PYTHON]]

SOURCE is a checkout of llama.cpp, and PYTHON one that can run its convert_hf_to_gguf.py. Its second step is run
through llama-cpp-python, which makes the same call as llama-quantize. Memory is read from /proc, so it needs Linux.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from localchat.models.pull import make
from localchat.models.records import Record, write_record

OURS = """
import sys, pathlib, localchat.models.quantize as q
q.quantize(pathlib.Path(sys.argv[1]), "q8_0", pathlib.Path(sys.argv[2]), lambda progress: None)
"""
THEIR_SECOND_STEP = """
import os, sys, llama_cpp as lib
params = lib.llama_model_quantize_default_params()
params.ftype = lib.LLAMA_FTYPE_MOSTLY_Q8_0
sys.exit(lib.llama_model_quantize(*map(os.fsencode, sys.argv[1:]), params))
"""


def measure(label: str, *commands: list[str]) -> None:
    started, peak = time.perf_counter(), 0
    for command in commands:
        with tempfile.TemporaryFile() as log:
            process = psutil.Popen(command, stdout=log, stderr=log)
            while process.poll() is None:
                with suppress(psutil.Error, OSError, IndexError):
                    peak = max(peak, sum(map(anonymous_memory, [process, *process.children(recursive=True)])))
                time.sleep(0.05)
            log.seek(0)
            if process.returncode:
                sys.exit(f"{label} failed:\n{log.read().decode(errors='replace')[-2000:]}")
    print(f"{label}: {time.perf_counter() - started:.1f} s, {peak / 1e9:.2f} GB of anonymous memory", flush=True)


def anonymous_memory(process: psutil.Process) -> int:
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("RssAnon:")[2].split()[0]) * 1024


def time_listing(source: Path, gguf: Path, home: Path) -> None:
    """Half are folders and half are GGUF files, each under a path of its own, so that each is examined."""
    os.environ["LOCALCHAT_HOME"] = str(home)
    for number in range(50):
        link = home.with_name(f"model-{number}{'.gguf' * (number % 2)}")
        link.symlink_to(gguf if number % 2 else source)
        write_record(Record(f"some/model-{number}:{'q8_0' if number % 2 else 'full'}", str(link), "downloaded"))
    for label in ("the first time", "again"):
        started = time.perf_counter()
        lines = subprocess.check_output([sys.executable, "-m", "localchat", "list"]).count(b"\n")
        print(f"list, {lines - 1} models, {label}: {time.perf_counter() - started:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--llama-cpp", type=Path)
    parser.add_argument("--python", default=sys.executable)
    arguments = parser.parse_args()
    weights = make(arguments.model, "full", lambda event: None).weights
    for file in weights.files:  # so that neither side pays for the first read from disk
        with Path(file).open("rb") as stream:
            while stream.read(2**24):
                pass
    with tempfile.TemporaryDirectory() as folder:
        ours, wide, theirs = (f"{folder}/{name}.gguf" for name in ("ours", "wide", "theirs"))
        measure("localchat", [sys.executable, "-c", OURS, weights.path, ours])
        if arguments.llama_cpp:
            script = str(arguments.llama_cpp / "convert_hf_to_gguf.py")
            first_step = [arguments.python, script, weights.path, "--outfile", wide]
            measure("llama.cpp", first_step, [sys.executable, "-c", THEIR_SECOND_STEP, wide, theirs])
        time_listing(Path(weights.path), Path(ours), Path(folder) / "home")


if __name__ == "__main__":
    main()
