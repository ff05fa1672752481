"""Runs parsers in child processes, under limits of memory and time.

Nothing in a file's size or headers bounds what a parser spends on it, and a thread in native code cannot be stopped.
The limits are watched from outside, since macOS and Windows enforce no RLIMIT_AS.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

import psutil

from localchat.documents.errors import UnreadableError
from localchat.threads import start_thread

MAX_MEMORY_BYTES = 2**30
MAX_SECONDS = 30.0
EXTRA_SECONDS_PER_MIB = 30.0
_POLL_SECONDS = 0.02
_HINT = "Export it again, or use a part of it."


def parse_guarded(parser: str, data: bytes, *arguments: object) -> Any:
    """Calls `parser`, a "module:function". Each concurrent caller gets a process, which is kept for the next call."""
    process = _idle_process() or _ParserProcess()
    try:
        outcome = process.parse(parser, data, *arguments)
    except BaseException:
        process.kill()
        raise
    # Memory that one file left behind would count against the next.
    if process.memory() > MAX_MEMORY_BYTES // 4:
        process.kill()
    else:
        _idle[os.getpid()].append(process)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


class _ParserProcess:
    def __init__(self) -> None:
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "localchat.documents.parser_process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        # In a virtual environment on Windows the child is only a launcher, so the interpreter says which process it is.
        self._interpreter: psutil.Process | None = None
        self._exchange: Future[object] | None = None

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def parse(self, parser: str, data: bytes, *arguments: object) -> object:
        """Returns the parser's own error, after which the process is still fit for use."""
        seconds = MAX_SECONDS + EXTRA_SECONDS_PER_MIB * len(data) / 2**20
        self._exchange = start_thread(self._send_and_receive, parser, data, *arguments)
        # Polls are counted, rather than the clock read, so that a laptop's sleep or Ctrl-Z uses up no time.
        for _ in range(round(seconds / _POLL_SECONDS)):
            if wait([self._exchange], _POLL_SECONDS).done:
                break
            if self.memory() > MAX_MEMORY_BYTES:
                limit = f"{MAX_MEMORY_BYTES >> 20:,} MiB"
                raise UnreadableError(f"reading it takes more than the limit of {limit} of memory", _HINT)
        else:
            raise UnreadableError(f"reading it takes more than the limit of {seconds:.0f} s", _HINT)
        if self._exchange.exception() is None:
            return self._exchange.result()
        self.kill()
        if self._child.returncode == -signal.SIGINT:
            raise InterruptedError(0, "reading it was interrupted")
        if self._interpreter is None:
            raise ChildProcessError(0, "the process that parses files did not start")
        raise UnreadableError("it crashed the parser, so it is probably damaged", _HINT)

    def memory(self) -> int:
        with suppress(psutil.Error):
            if self._interpreter:
                return self._interpreter.memory_info().rss
        return 0

    def kill(self) -> None:
        with suppress(psutil.Error):
            if self._interpreter:
                self._interpreter.kill()
        self._child.kill()
        self._child.wait()
        if self._exchange:
            wait([self._exchange], 1)
        for pipe in filter(None, (self._child.stdin, self._child.stdout)):
            with suppress(OSError):
                pipe.close()

    def _send_and_receive(self, *call: object) -> object:
        assert self._child.stdin and self._child.stdout
        self._interpreter = self._interpreter or psutil.Process(pickle.load(self._child.stdout))
        pickle.dump(call, self._child.stdin)
        self._child.stdin.flush()
        return pickle.load(self._child.stdout)


_idle: defaultdict[int, list[_ParserProcess]] = defaultdict(list)  # by owner: a fork must not share its parent's


def _idle_process() -> _ParserProcess | None:
    with suppress(IndexError):
        while not (process := _idle[os.getpid()].pop()).alive:
            process.kill()
        return process
    return None


@atexit.register
def _kill_idle() -> None:
    while process := _idle_process():
        process.kill()
