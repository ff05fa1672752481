"""Tells a hybrid CPU's performance cores from its efficiency cores.

A step is shared out evenly among its threads and ends with the slowest, so only performance cores get one.
"""

import ctypes
import os
import platform
import struct
import sys
from pathlib import Path

_DEVICES = Path("/sys/devices")
_RELATION_PROCESSOR_CORE = 0
_PROCESS_POWER_THROTTLING = 4


def intel_performance_cores() -> int:
    """The physical ones that this process may use, or 0 if the system does not tell them apart."""
    # Windows ranks AMD's compact cores lower too, but they are the same cores at a lower clock, and worth a thread.
    if sys.platform == "win32" and "Intel" in platform.processor():
        return _count_in_records(_core_records())
    return _count_in_sysfs() if sys.platform == "linux" else 0


def allow_performance_cores() -> None:
    """Windows keeps a process that has no window on the efficiency cores, unless it opts out of power throttling."""
    if sys.platform == "win32":
        state = struct.pack("<III", 1, 1, 0)  # version 1; of the execution speed; off
        own_process = ctypes.c_void_p(-1)
        ctypes.windll.kernel32.SetProcessInformation(own_process, _PROCESS_POWER_THROTTLING, state, len(state))


def _count_in_sysfs() -> int:
    try:
        usable = _cpu_list((_DEVICES / "cpu_core" / "cpus").read_text()) & set(os.sched_getaffinity(0))
        return len({(_DEVICES / f"system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text() for cpu in usable})
    except OSError:  # only a hybrid CPU has `cpu_core`
        return 0


def _cpu_list(text: str) -> set[int]:
    """Such as "0-3,8"."""
    ranges = [part.split("-") for part in text.strip().split(",") if part]
    return {cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)}


def _core_records() -> bytes:
    """A SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX for each physical core."""
    query, size = ctypes.windll.kernel32.GetLogicalProcessorInformationEx, ctypes.c_uint32()  # type: ignore[attr-defined]
    query(_RELATION_PROCESSOR_CORE, None, ctypes.pointer(size))
    records = ctypes.create_string_buffer(size.value)
    return records.raw if query(_RELATION_PROCESSOR_CORE, records, ctypes.pointer(size)) else b""


def _count_in_records(records: bytes) -> int:
    """The fastest cores have the highest efficiency class."""
    classes, at = [], 0
    while at < len(records):
        size, efficiency_class = struct.unpack_from("<4xIxB", records, at)
        classes.append(efficiency_class)
        at += size
    return classes.count(max(classes, default=0))
