"""Finding a service that does not answer, and ending processes. Slow to import, so commands import it late."""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from localchat.config import folder

# The lock of the one service, and the lock that those who want it take first.
SERVICE_LOCK, START_LOCK = "service.lock", "start.lock"
_SUSPENDED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
_EXIT_SECONDS = 10.0


def is_suspended(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() in _SUSPENDED
    return False


def service_process(pid: int, port: int) -> psutil.Process | None:
    """The service that published `pid` and `port`. None if it has gone, even where another process has its pid now."""
    with contextlib.suppress(psutil.Error, ValueError, OverflowError):
        process = psutil.Process(pid)
        if sys.platform == "win32":  # which does not list all of a process's open files
            found = any(each.laddr and each.laddr.port == port for each in process.net_connections("tcp4"))
        else:
            found = _has_lock_open(process)
        return process if found else None
    return None


def suspended_lock_holder() -> psutil.Process | None:
    """A service that was suspended as it started or ended. It has no address, but keeps others from starting."""
    if not (folder("state") / START_LOCK).exists():
        return None
    return next((each for each in psutil.process_iter() if is_suspended(each) and _has_lock_open(each)), None)


def _has_lock_open(process: psutil.Process) -> bool:
    locks = {Path(os.path.realpath(folder("state") / name)) for name in (SERVICE_LOCK, START_LOCK)}
    with contextlib.suppress(psutil.Error, OSError):
        return any(Path(file.path) in locks for file in process.open_files())
    return False


def is_running(process: psutil.Process) -> bool:
    """A zombie has exited, however late its parent is to reap it."""
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def with_descendants(root: psutil.Process) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        return [root, *root.children(recursive=True)]
    return [root]


def end_each(processes: list[psutil.Process], end: Callable[[psutil.Process], None]) -> None:
    """psutil never signals a pid that was reused."""
    for process in processes:
        with contextlib.suppress(psutil.Error):
            end(process)


def wait_for_exit(processes: list[psutil.Process], seconds: float) -> None:
    """It polls, as waiting for a child would take its exit status from whoever started it."""
    deadline = time.monotonic() + seconds
    while any(map(is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)


def kill_tree(root: psutil.Process) -> None:
    """Kill a process and its descendants, and wait for them to exit."""
    processes = with_descendants(root)
    end_each(processes, psutil.Process.kill)
    wait_for_exit(processes, _EXIT_SECONDS)
