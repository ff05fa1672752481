"""Compiles a grammar in a process of its own first, where it can be stopped, and where a crash costs nothing.

No count of a schema's parts bounds what llguidance spends on it, and a thread inside llguidance cannot be stopped.
This file is that process's script too, so at the top it imports nothing of localchat's.
"""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError

MAX_CPU_SECONDS = 5
MAX_MEMORY_BYTES = 1 << 30
_STACK_BYTES = 8 << 20
_POLL_SECONDS = 0.05
_TOO_SLOW, _TOO_LARGE = 101, 102  # exit statuses
_PASSED, _FAILED = b"+", b"-"  # the process writes one for each grammar


def trial_failure(lark: str, cancelled: threading.Event) -> str:
    """Why the grammar must not be compiled here, as a clause, or "". A plain error is left for the real compile."""
    return {
        0: "",
        _TOO_SLOW: f"it takes more than {MAX_CPU_SECONDS} s to compile",
        _TOO_LARGE: f"it takes more than {MAX_MEMORY_BYTES >> 30} GiB of memory to compile",
    }.get(_run([lark], cancelled)[0], "it crashed the compiler, as one that nests too deeply does")


def which_compile(larks: list[str], cancelled: threading.Event) -> list[bool]:
    """One process tries them all, unless a grammar ends it. Another then takes the rest."""
    passed: list[bool] = []
    while len(passed) < len(larks):
        passed += _run(larks[len(passed) :], cancelled)[1]
        passed += [False] * (len(passed) < len(larks))
    return passed


def _run(larks: list[str], cancelled: threading.Event) -> tuple[int, list[bool]]:
    """The exit status, and whether each grammar that the process got through had no error."""
    source, output = "\0".join(larks).encode(), bytearray()
    command = [sys.executable, "-P", __file__, str(MAX_CPU_SECONDS)]
    flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, creationflags=flags) as process:
        # On a thread, as `communicate` with a timeout never sends the rest of a long input.
        feeder = threading.Thread(target=lambda: output.extend(process.communicate(source)[0]), daemon=True)
        feeder.start()
        while feeder.is_alive():
            if cancelled.is_set():
                process.kill()
            feeder.join(_POLL_SECONDS)
    if cancelled.is_set():
        raise CancelledError
    return process.returncode, [mark == _PASSED[0] for mark in output]


def _main() -> None:
    import llguidance

    def compile_grammars(larks: list[str]) -> None:
        tokenizer = llguidance.LLTokenizer("byte")
        for lark in larks:
            matcher = llguidance.LLMatcher(tokenizer, lark, log_level=0)
            matcher.compute_bitmask()
            os.write(1, _FAILED if matcher.is_error() else _PASSED)

    threading.stack_size(_STACK_BYTES)
    thread = threading.Thread(
        target=compile_grammars, args=(sys.stdin.buffer.read().decode().split("\0"),), daemon=True
    )
    thread.start()
    thread.join(_POLL_SECONDS)
    while thread.is_alive():
        import psutil  # slow to import, and most schemas are done by now

        if time.process_time() > float(sys.argv[1]):
            os._exit(_TOO_SLOW)
        if psutil.Process().memory_info().rss > MAX_MEMORY_BYTES:
            os._exit(_TOO_LARGE)
        thread.join(_POLL_SECONDS)
    os._exit(0)


if __name__ == "__main__":
    _main()
