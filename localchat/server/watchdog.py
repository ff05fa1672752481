"""Tells a worker that hangs from one that is slow.

It asks the system, and not the worker: a native call may take minutes, and may hold the GIL all the while, so a
missing heartbeat would prove nothing. A slow worker uses CPU time, waits for a core or the disk, or waits for its GPU.
"""

import contextlib
import sys

import psutil

from localchat.server.processes import is_suspended
from localchat.server.timer import AwakeTimer

POLL_SECONDS = 0.5
SUSPENDED_SECONDS = 20.0
STALLED_SECONDS = 120.0
GPU_STALLED_SECONDS = 600.0  # a wait for a GPU takes no CPU time, so only its length tells it from a deadlock
_WORKING_CPU_SECONDS = 0.5  # more than the other threads use while the generation loop is deadlocked
# Linux gives the state of the main thread, which runs the model. Other systems call any live process running.
_WORKING = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP) if sys.platform == "linux" else ()


class Watchdog:
    def __init__(self, pid: int) -> None:
        self._processes: list[psutil.Process] = []
        with contextlib.suppress(psutil.Error):
            self._processes.append(psutil.Process(pid))
        self._suspended, self._stalled = AwakeTimer(), AwakeTimer()
        self._cpu = self._cpu_at_progress = 0.0
        self._is_suspect = False

    @property
    def is_responding(self) -> bool:
        return not self._is_suspect and not any(map(is_suspended, self._processes))

    def note_progress(self) -> None:
        self._stalled.reset()
        self._cpu_at_progress, self._is_suspect = self._cpu, False

    def poll(self, has_work: bool, on_cpu: bool, is_exiting: bool) -> str | None:
        """How the worker hangs, as a predicate, if it does. Call it every POLL_SECONDS."""
        try:
            if sys.platform == "win32" and len(self._processes) == 1:  # a venv's python only launches the real one
                self._processes += self._processes[0].children()
            cpu = sum(sum(process.cpu_times()[:2]) for process in self._processes)
            is_working = any(process.status() in _WORKING for process in self._processes)
        except psutil.Error:  # it has exited
            return None
        # Tools that throttle a process suspend it over and over, and it runs in between.
        if cpu != self._cpu or not any(map(is_suspended, self._processes)):
            self._suspended.reset()
        self._cpu = cpu
        if not has_work or is_working or cpu - self._cpu_at_progress > _WORKING_CPU_SECONDS:
            self.note_progress()
        # Killing a worker that is on its way out loses only unsaved caches, and someone is waiting for it.
        if self._suspended.elapsed() > SUSPENDED_SECONDS / (10 if is_exiting else 1):
            return "was suspended"
        stalled, limit = self._stalled.elapsed(), STALLED_SECONDS if on_cpu else GPU_STALLED_SECONDS
        self._is_suspect = stalled > limit / 4
        return f"made no progress for {limit:.0f} s" if stalled > limit else None
