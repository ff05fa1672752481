import ctypes
import os
import struct
import sys
from types import SimpleNamespace

import pytest

from localchat import cores, hardware


@pytest.fixture
def linux(tmp_path, monkeypatch):
    """Returns a function that lays out a CPU as Linux shows it, and gives the threads that it gets."""

    def threads(siblings, performance, allowed=None):
        cpus = [cpu for core in siblings for cpu in core]
        for core in siblings:
            for cpu in core:
                (folder := tmp_path / f"system/cpu/cpu{cpu}/topology").mkdir(parents=True)
                (folder / "thread_siblings_list").write_text(",".join(map(str, core)) + "\n")
        if performance is not None:
            (tmp_path / "cpu_core").mkdir()
            (tmp_path / "cpu_core/cpus").write_text(f"{performance}\n")
        monkeypatch.setattr(sys, "platform", "linux")
        monkeypatch.setattr(cores, "_DEVICES", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: allowed or cpus, raising=False)
        monkeypatch.setattr("psutil.cpu_count", lambda logical: len(siblings))
        monkeypatch.setattr(hardware, "usable_cpus", lambda: len(allowed or cpus))
        return hardware.default_threads()

    return threads


SIX_AND_EIGHT = [*((cpu, cpu + 1) for cpu in range(0, 12, 2)), *((cpu,) for cpu in range(12, 20))]


@pytest.mark.parametrize(
    ("siblings", "performance", "allowed", "threads"),
    [
        (SIX_AND_EIGHT, "0-11", None, 6),
        (SIX_AND_EIGHT, "0-11", {0, 1, 2, 12, 13, 14}, 2),
        (SIX_AND_EIGHT, "0-11", {12, 13, 14}, 3),  # among efficiency cores alone, none is slower
        (SIX_AND_EIGHT, None, None, 14),
        (SIX_AND_EIGHT, "", None, 14),
        ([(cpu,) for cpu in range(14)], "0-1,6-8,13", None, 6),  # with no hyper-threading, and out of order
    ],
)
def test_on_linux_only_performance_cores_get_a_thread(linux, siblings, performance, allowed, threads):
    assert linux(siblings, performance, allowed) == threads


@pytest.mark.parametrize(
    ("vendor", "classes", "count"),
    [
        ("GenuineIntel", [1] * 6 + [0] * 8, 6),
        ("GenuineIntel", [2, 2, 1, 1, 1, 1, 2, 2, 0, 0], 4),
        ("GenuineIntel", [0] * 4, 4),
        ("GenuineIntel", [], 0),
        ("AuthenticAMD", [1] * 4 + [0] * 8, 0),
    ],
)
def test_on_windows_the_cores_of_the_highest_class_count(monkeypatch, vendor, classes, count):
    records = b"".join(struct.pack("<IIBB20xHQH6x", 0, 48, 1, rank, 1, 3, 0) for rank in classes)

    def query(_relation, buffer, size):
        size.contents.value = len(records)
        if buffer is not None:
            buffer.raw = records
        return buffer is not None

    windll = SimpleNamespace(kernel32=SimpleNamespace(GetLogicalProcessorInformationEx=query))
    monkeypatch.setattr(ctypes, "windll", windll, raising=False)
    monkeypatch.setattr(cores, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr("platform.processor", lambda: f"Family 6 Model 186 Stepping 2, {vendor}")
    assert cores.intel_performance_cores() == count
