"""Runs heavy native work in a process of its own.

The caller can then stop it at once, survives its crash, never imports torch or llama.cpp, and gets the memory back.
"""

import os
import pickle
import pkgutil
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import IO, Any

from localchat.backends.builds import CRASHES, IllegalInstructionError, is_illegal_instruction
from localchat.config import load_settings
from localchat.errors import LocalchatError, ModelError, StorageError
from localchat.hardware import default_threads
from localchat.messages import Progress

_HEARTBEAT_S = 0.25


def work_threads() -> int:
    return load_settings().threads or default_threads()


def run_isolated(
    function: str, *arguments: Any, phase: str, report: Callable[[Progress], None], backend: str = "gguf"
) -> Any:
    """Return `function(*arguments, report)`, for a function named as "module:name".

    `report` is called several times a second, even while nothing changes, so that it can raise to cancel. `backend` is
    the one whose build is blamed for an illegal instruction.
    """
    command = [sys.executable, "-P", "-m", __name__]
    with (
        tempfile.TemporaryFile() as log,
        # In a session of its own, Ctrl-C reaches only the caller.
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, start_new_session=True
        ) as child,
    ):
        assert child.stdin and child.stdout
        messages: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        try:
            threading.Thread(target=_receive, args=(child.stdout, messages), daemon=True).start()
            _send(child.stdin, (function, arguments))
            kind, value = _follow(messages, Progress(phase), report)
        finally:
            child.kill()
            child.wait()
        if kind == "result":
            return value
        if is_illegal_instruction(str(value) if kind == "error" else child.returncode):
            raise IllegalInstructionError.of(backend)
        if kind == "error":
            raise value
        log.seek(0)
        lines = log.read().decode(errors="replace").strip().splitlines()
        if child.returncode in CRASHES:
            lines = [": ".join([f"it crashed with {CRASHES[child.returncode]}", *lines[-1:]])]
        if not lines:
            raise ModelError(f"Failed while {phase}: the process was killed.", "Free some memory, and try again.")
        raise ModelError(
            f"Failed while {phase}: {lines[-1].rstrip('.')}.",
            "Try another variant of the model, or run `localchat doctor`.",
        )


def _follow(
    messages: queue.SimpleQueue[tuple[str, Any]], progress: Progress, report: Callable[[Progress], None]
) -> tuple[str, Any]:
    while True:
        report(progress)
        try:
            kind, value = messages.get(timeout=_HEARTBEAT_S)
        except queue.Empty:
            continue
        if kind != "progress":
            return kind, value
        progress = value


def _send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _receive(pipe: IO[bytes], messages: queue.SimpleQueue[tuple[str, Any]]) -> None:
    try:
        while True:
            messages.put(pickle.load(pipe))
    except (EOFError, OSError, ValueError, pickle.UnpicklingError):
        messages.put(("died", None))


def _exit_with_caller(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(1)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what libraries print must not reach the channel
    name, arguments = pickle.load(sys.stdin.buffer)
    caller = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, loading a DLL waits for a pending read of stdin
    threading.Thread(target=_exit_with_caller, args=(caller,), daemon=True).start()
    function = pkgutil.resolve_name(name)
    try:
        _send(channel, ("result", function(*arguments, lambda progress: _send(channel, ("progress", progress)))))
    except LocalchatError as error:
        _send(channel, ("error", error))
    except OSError as error:
        _send(channel, ("error", StorageError(f"Cannot write the model: {error}.", "Free some disk space and retry.")))


if __name__ == "__main__":
    _serve()
