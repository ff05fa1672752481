import os
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from localchat import gpus, hardware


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
    listed = {"0": "First, 8188, 7000", "1": "Second, 8188, 7000"}
    monkeypatch.setattr(gpus, "find_cards", list)
    monkeypatch.setattr(hardware, "command_output", lambda command: listed.get(command[command.index("-i") + 1], ""))
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr(os, "environ", {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    assert hardware.find_gpu() == (name and hardware.Gpu("cuda", name, 8188 * 2**20, 7000 * 2**20))


GIB = 2**30
IRIS = {"vendor": "0x8086", "resource": "0x4000000000 0x400fffffff 0x14220c", "udev": "Alder Lake-P [Iris Xe Graphics]"}
ARC = {"vendor": "0x8086", "resource": "0x0 0x0 0x0\n0x4000000000 0x43ffffffff 0x14220c"}
APU = {"vendor": "0x1002", "mem_info_vram_total": GIB // 2, "mem_info_vram_used": 1000, "udev": "Phoenix1"}
RADEON = APU | {"mem_info_vram_total": 8 * GIB, "mem_info_vram_used": GIB, "udev": "Navi 33 [Radeon RX 7600]"}


@pytest.fixture
def no_nvidia(monkeypatch):
    monkeypatch.setattr(hardware, "command_output", lambda command: "")
    monkeypatch.setattr(hardware, "total_memory", lambda: 32 * GIB)
    monkeypatch.setattr(hardware, "free_memory", lambda: 10 * GIB)


@pytest.mark.parametrize(
    ("cards", "found"),
    [
        ([IRIS], ("Intel Iris Xe Graphics", 16 * GIB, 10 * GIB, True)),
        ([APU], ("AMD Phoenix1", 16 * GIB, 10 * GIB, True)),
        ([APU, RADEON], ("AMD Radeon RX 7600", 8 * GIB, 7 * GIB)),
        ([ARC, IRIS], ("Intel GPU", 8 * GIB, 8 * GIB)),
        ([ARC | {"vendor": "0x10de", "uevent": "DRIVER=nouveau"}], ("NVIDIA GPU", 8 * GIB, 8 * GIB)),
        ([{"vendor": "0x10de", "uevent": "DRIVER=nvidia"}, {"vendor": "0x1a03"}, {}], None),
    ],
)
def test_other_gpus_are_read_from_sysfs(monkeypatch, tmp_path, no_nvidia, cards, found):
    for number, files in enumerate(cards):
        (device := tmp_path / f"pci{number}").mkdir()
        (tmp_path / f"card{number}").mkdir()
        (tmp_path / f"card{number}" / "device").symlink_to(device)
        for name, text in files.items():
            (device / name).write_text(f"{text}\n")
        if "udev" in files:
            (tmp_path / f"+pci:pci{number}").write_text(f"E:ID_MODEL_FROM_DATABASE={files['udev']}\nE:OTHER=[x]\n")
    monkeypatch.setattr(gpus, "_CARDS", tmp_path)
    monkeypatch.setattr(gpus, "_UDEV", tmp_path)
    monkeypatch.setattr(sys, "platform", "linux")
    assert hardware.find_gpu() == (found and hardware.Gpu("gpu", *found))


@pytest.mark.parametrize("size", [12 * GIB, (12 * GIB).to_bytes(8, "little")])
def test_other_gpus_are_read_from_the_registry_on_windows(monkeypatch, no_nvidia, size):
    adapters = {
        "0000": {"DriverDesc": "Intel(R) UHD Graphics", "MatchingDeviceId": r"PCI\VEN_8086&DEV_9BC4"},
        "0001": {"DriverDesc": "Microsoft Remote Display Adapter", "MatchingDeviceId": "RdpIdd_IndirectDisplay"},
        "0003": {
            "DriverDesc": "Radeon",
            "MatchingDeviceId": r"pci\ven_1002",
            "HardwareInformation.qwMemorySize": size,
        },
    }

    def open_key(_root, path):
        if path[-4:] not in adapters:
            raise FileNotFoundError
        return nullcontext([(*value, 0) for value in adapters[path[-4:]].items()])

    winreg = SimpleNamespace(
        HKEY_LOCAL_MACHINE=0, OpenKey=open_key, QueryInfoKey=lambda key: (0, len(key), 0), EnumValue=list.__getitem__
    )
    with monkeypatch.context() as windows:
        windows.setitem(sys.modules, "winreg", winreg)
        windows.setattr(sys, "platform", "win32")
        assert [card.name for card in gpus.find_cards()] == ["Intel(R) UHD Graphics", "Radeon"]
        assert hardware.find_gpu() == hardware.Gpu("gpu", "Radeon", 12 * GIB, 12 * GIB)
