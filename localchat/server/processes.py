"""Finding and ending a service that does not answer. Slow to import, so commands do that only when they need it."""

import contextlib
import os
import sys
import time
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


def kill_tree(root: psutil.Process) -> None:
    """Kill a process and its descendants, and wait for them to exit. psutil never signals a pid that was reused."""
    processes = [root]
    with contextlib.suppress(psutil.Error):
        processes += root.children(recursive=True)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + _EXIT_SECONDS
    for process in processes:
        with contextlib.suppress(psutil.Error):  # a zombie has exited, however late its parent is to reap it
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
