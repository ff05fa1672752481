"""What a benchmark needs to know of the machine: its memory's speed, and a process's peak memory."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np
import psutil

_BUFFER_BYTES = 512 * 2**20  # far past any CPU's cache
_SAMPLE_SECONDS = 0.5


def read_bandwidth(threads: int) -> float:
    """Bytes a second that this many threads can read from memory."""
    parts = np.array_split(np.ones(_BUFFER_BYTES // 4, np.float32), threads)
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            started = time.perf_counter()
            list(pool.map(np.max, parts))
            seconds.append(time.perf_counter() - started)
    return _BUFFER_BYTES / min(seconds)


class PeakMemory:
    """Resident bytes. Linux keeps the peak itself; elsewhere it is sampled."""

    def __init__(self, pid: int) -> None:
        self.bytes = 0
        self._pid, self._ended = pid, threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._sample()

    def _watch(self) -> None:
        while not self._ended.wait(_SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> None:
        with suppress(psutil.Error, OSError):
            self.bytes = max(self.bytes, psutil.Process(self._pid).memory_info().rss)
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self._pid}/status").read_text()):
                self.bytes = max(self.bytes, int(found[1]) * 1024)
