"""What this machine has, and the choices that follow. Imports neither torch nor llama.cpp."""

import importlib
import math
import os
import platform
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import psutil

from localchat import cores, gpus
from localchat.errors import ModelError

DEVICE_ORDER = ("cuda", "mps", "gpu", "cpu")
_MOST_SET_ASIDE = 2 * 2**30  # for an integrated GPU. With more, it is as good as a memory of its own
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Gpu:
    device: str  # "cuda", "mps", or "gpu" for one that only llama.cpp's Vulkan build can use
    name: str
    total_memory: int
    free_memory: int
    shared: bool = False  # it takes the machine's own memory, up to `total_memory`

    @property
    def is_integrated(self) -> bool:
        """Part of an AMD or Intel CPU. It reads memory no faster than the CPU, so it makes no larger model fit."""
        return self.device == "gpu" and self.shared


@dataclass(frozen=True)
class Machine:
    system: str
    cpu: str
    threads: int
    total_memory: int
    free_memory: int
    gpu: Gpu | None  # what the machine has, whether or not the installed builds can use it

    def using(self, device: str | None) -> "Machine":
        """As a model sees it under this `device` setting."""
        return replace(self, gpu=None) if device == "cpu" else self


def detect() -> Machine:
    system = f"{platform.system().replace('Darwin', 'macOS')} {platform.machine()}"
    return Machine(system, cpu_name(), default_threads(), total_memory(), free_memory(), find_gpu())


def devices_to_try(wanted: str, usable: Sequence[str], engine: str) -> list[str]:
    """The devices to load on, best first. One that was asked for has no fallback."""
    if wanted == "auto":
        return [device for device in DEVICE_ORDER if device in usable]
    if wanted not in usable:
        raise ModelError(
            f"The device {wanted} was asked for, but {engine} found only: {', '.join(usable)}.",
            "Use --device auto, or run `localchat doctor`.",
        )
    return [wanted]


def default_threads() -> int:
    """One thread for each fast physical core that this process may keep busy."""
    return min(_performance_cores() or psutil.cpu_count(logical=False) or usable_cpus(), usable_cpus())


def usable_cpus() -> int:
    """Every logical core, fast or slow, that this process may keep busy."""
    limits = [os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    quotas = [text.split() for text in _cgroup_values("", "cpu.max")]
    quotas += map(list, zip(*(_cgroup_values("cpu", f"cpu.cfs_{n}_us") for n in ("quota", "period")), strict=False))
    limits += [math.floor(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return max(1, min(limits))


def total_memory() -> int:
    limits = _cgroup_values("", "memory.max") + _cgroup_values("memory", "memory.limit_in_bytes")
    return min([int(psutil.virtual_memory().total), *(int(limit) for limit in limits if limit.isdigit())])


def free_memory() -> int:
    """Bytes that can be taken without swapping, or passing a container's limit."""
    memory = psutil.virtual_memory()
    free, limit = int(memory.available), total_memory()
    if limit < memory.total:
        stats = _cgroup_values("", "memory.stat") + _cgroup_values("memory", "memory.stat")
        own = dict(line.split() for line in stats[0].splitlines()) if stats else {}
        free = min(free, limit - int(own.get("anon") or own.get("total_rss") or 0))
    return max(free, 0)


def on_battery() -> bool:
    try:
        battery = psutil.sensors_battery()
    except (AttributeError, OSError):
        return False
    return battery is not None and battery.power_plugged is False


def find_gpu() -> Gpu | None:
    """The one that a model would load on. CUDA_VISIBLE_DEVICES can choose another of NVIDIA's, or hide them."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    query = ["nvidia-smi", "-i", first, "--query-gpu=name,memory.total,memory.free", "--format=csv,noheader,nounits"]
    fields = [field.strip() for field in command_output(query).split(",")] if first else []
    if len(fields) == 3:
        if fields[1].isdigit() and fields[2].isdigit():
            return Gpu("cuda", fields[0], int(fields[1]) * 2**20, int(fields[2]) * 2**20)
        return Gpu("cuda", fields[0], total_memory(), free_memory(), shared=True)
    if sys.platform == "darwin" and platform.machine() == "arm64":
        share = total_memory() * 2 // 3  # Metal lets a process wire about this much of the unified memory
        return Gpu("mps", cpu_name(), share, min(share, free_memory()), shared=True)
    card = max(gpus.find_cards(), key=lambda card: card.memory, default=None)
    if card and card.memory > _MOST_SET_ASIDE:
        return Gpu("gpu", card.name, card.memory, card.memory - card.used)
    share = total_memory() // 2  # which is about what their drivers allow
    return Gpu("gpu", card.name, share, min(share, free_memory()), shared=True) if card else None


def cpu_name() -> str:
    if sys.platform == "darwin":
        return command_output(["sysctl", "-n", "machdep.cpu.brand_string"])
    names = [line for line in _read(Path("/proc/cpuinfo")).splitlines() if line.startswith("model name")]
    return names[0].partition(":")[2].strip() if names else platform.processor() or platform.machine()


@cache
def cpu_has_bfloat16() -> bool:
    """Whether it has instructions for bfloat16 arithmetic."""
    if sys.platform == "darwin":
        return command_output(["sysctl", "-n", "hw.optional.arm.FEAT_BF16"]) == "1"
    if flags := _read(Path("/proc/cpuinfo")).split():
        return not {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(flags)
    return "AVX512BF16" in cpu_features()


def cpu_features() -> frozenset[str]:
    """In numpy's names, such as AVX2. Windows does not say, but numpy has asked the CPU."""
    features = getattr(importlib.import_module("numpy._core._multiarray_umath"), "__cpu_features__", {})
    return frozenset(name for name, present in features.items() if present)


def _performance_cores() -> int:
    """Efficiency cores would hold back every step that waits for them. 0 if none are known."""
    if sys.platform != "darwin":
        return cores.intel_performance_cores()
    count = command_output(["sysctl", "-n", "hw.perflevel0.physicalcpu"])
    return int(count) if count.isdigit() else 0


def _cgroup_values(controller: str, name: str) -> list[str]:
    """A control file of this process's cgroup and of each one above it. Version 2 has the controller ""."""
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            return [text for part in (own, *own.parents) if (text := _read(_CGROUP_ROOT / controller / part / name))]
    return []


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def command_output(command: Sequence[str]) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=5, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""
