import os

import pytest

from localchat import hardware
from localchat.backends.base import BackendSetup
from localchat.engine import window
from localchat.messages import ModelSpec


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """16 cores. Returns a function that puts this process in a cgroup with these files."""
    monkeypatch.setattr("psutil.cpu_count", lambda logical=True: 32 if logical else 16)
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    monkeypatch.setattr(hardware, "_performance_cores", lambda: 0)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(32), raising=False)
    monkeypatch.setattr(hardware, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(hardware, "_OWN_CGROUPS", tmp_path / "own")

    def confine(own, files):
        for name, text in (files | {"own": own}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return confine


@pytest.mark.parametrize(
    ("own", "files", "threads"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 16),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "300000", "cpu/a/cpu.cfs_period_us": "100000"}, 3),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "-1", "cpu/a/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_threads_follow_physical_cores_and_the_quota(machine, own, files, threads):
    machine(own, files)
    assert hardware.default_threads() == threads


def test_threads_follow_the_affinity(machine, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2})
    assert hardware.default_threads() == 3


def test_memory_follows_a_containers_limit(machine):
    machine("0::/", {"memory.max": "100000000", "memory.stat": "anon 30000000\nfile 60000000"})
    assert (hardware.total_memory(), hardware.free_memory()) == (100_000_000, 70_000_000)


@pytest.mark.parametrize(("visible", "name"), [(None, "First"), ("1,0", "Second"), ("", None), ("-1", None)])
def test_the_nvidia_gpu_that_cuda_would_use_is_read_from_its_driver(monkeypatch, visible, name):
    gpus = {"0": "First, 8188, 7000", "1": "Second, 8188, 7000"}
    monkeypatch.setattr(hardware, "_output", lambda command: gpus.get(command[command.index("-i") + 1], ""))
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr(os, "environ", {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    assert hardware.find_gpu() == (name and hardware.Gpu("cuda", name, 8188 * 2**20, 7000 * 2**20))


class LongModel:
    max_window = 131_072

    def total(self, tokens):
        return 4 * 10**9 + tokens * 200_000


def chosen(monkeypatch, free, wanted=None):
    monkeypatch.setattr(window, "footprint", lambda *_: LongModel())
    monkeypatch.setattr(hardware, "free_memory", lambda: free)
    notices = []
    return window.choose_window(
        ModelSpec("m", "/m", "gguf", "q4_0"), None, BackendSetup("cpu"), wanted, notices.append
    ), len(notices)


@pytest.mark.parametrize(("free", "result"), [(64e9, (16_384, 0)), (8e9, (8192, 0)), (5.5e9, (4096, 1))])
def test_the_window_follows_the_memory(monkeypatch, free, result):
    assert chosen(monkeypatch, free) == result


def test_the_window_is_remembered_so_that_cuts_stay_put(monkeypatch):
    assert [chosen(monkeypatch, free)[0] for free in (8e9, 64e9, 5.5e9, 8e9)] == [8192, 8192, 4096, 8192]


def test_a_window_past_the_models_own_is_announced(monkeypatch):
    assert chosen(monkeypatch, 64e9, 10**6) == (131_072, 1)
