"""The GPUs that only Vulkan reaches: AMD's, Intel's, and NVIDIA's under nouveau. Starts no process and wakes no GPU."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_CARDS = Path("/sys/class/drm")
_UDEV = Path("/run/udev/data")
_DISPLAY_CLASS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"
_MOST_ADAPTERS = 32
_MAKERS = {"0x1002": "AMD", "0x8086": "Intel"}  # by PCI vendor


class Card(NamedTuple):
    name: str
    memory: int  # its own. An integrated GPU has a little set aside, or none
    used: int = 0


def find_cards() -> list[Card]:
    return [*_registry_cards(), *filter(None, map(_sysfs_card, sorted(_CARDS.glob("card*/device"))))]


def _sysfs_card(device: Path) -> Card | None:
    def read(path: Path) -> str:
        with suppress(OSError, ValueError):
            return path.read_text().strip()
        return ""

    maker = "NVIDIA" if "DRIVER=nouveau" in read(device / "uevent") else _MAKERS.get(read(device / "vendor"))
    if not maker:
        return None
    model = re.search(r"ID_MODEL_FROM_DATABASE=(?:.*\[)?([^]\n]+)", read(_UDEV / f"+pci:{device.resolve().name}"))
    # Only AMD's driver gives the size. With another, the largest PCI region is at most twice the memory behind it.
    regions = [line.split() for line in read(device / "resource").splitlines()]
    at_least = max((int(end, 16) - int(start, 16) + 1 for start, end, _ in regions), default=0) // 2
    memory, used = (read(device / f"mem_info_vram_{name}") for name in ("total", "used"))
    return Card(f"{maker} {model[1] if model else 'GPU'}", int(memory or at_least), int(used or 0))


def _registry_cards() -> Iterator[Card]:
    if sys.platform != "win32":
        return
    import winreg

    for number in range(_MOST_ADAPTERS):  # their numbers may have gaps
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, rf"{_DISPLAY_CLASS}\{number:04}") as key:
            values = dict(winreg.EnumValue(key, index)[:2] for index in range(winreg.QueryInfoKey(key)[1]))
            vendor = re.search(r"ven_(\w{4})", str(values.get("MatchingDeviceId")).lower())
            if vendor and (maker := _MAKERS.get(f"0x{vendor[1]}")):
                size = values.get("HardwareInformation.qwMemorySize", 0)
                memory = int.from_bytes(size, "little") if isinstance(size, bytes) else int(size)
                yield Card(values.get("DriverDesc") or f"{maker} GPU", memory)
