"""Choosing a model's context window. It is remembered, since another would move every cut in a long chat."""

import zlib
from collections.abc import Callable
from contextlib import suppress

from localchat import hardware
from localchat.backends.base import BackendSetup
from localchat.config import folder
from localchat.messages import ModelSpec, Notice
from localchat.models.files import write_atomically
from localchat.models.memory import SMALLEST_WINDOW, USUAL_WINDOW, footprint
from localchat.text import human_size

_LARGEST = {"cpu": 16_384}  # a CPU would take too long to prefill more
_LARGEST_ON_GPU = 32_768
_FREE_SHARE = 0.9
_SPARE_SHARE = 0.5  # a window above the usual one must leave this much free


def choose_window(
    model: ModelSpec, draft: ModelSpec | None, setup: BackendSetup, wanted: int | None, report: Callable[[Notice], None]
) -> int:
    device, needs = setup.device, footprint(model, draft, setup.device, setup.dtype)
    if wanted:
        if wanted > needs.max_window:
            report(Notice(f"{model.id} was trained for {needs.max_window:,} tokens, so that is its context window."))
        return min(wanted, needs.max_window)
    gpu = hardware.find_gpu() if device != "cpu" else None
    free = gpu.free_memory if gpu else hardware.free_memory()
    memo = folder("state") / "windows" / f"{zlib.crc32(ascii((model.path, device)).encode()):08x}"
    remembered = 0
    with suppress(OSError, ValueError):
        remembered = max(int(memo.read_bytes()), SMALLEST_WINDOW)
    window = min(remembered or _LARGEST.get(device, _LARGEST_ON_GPU), needs.max_window)
    while window > SMALLEST_WINDOW:
        if needs.total(window) <= free * (_SPARE_SHARE if window > USUAL_WINDOW and not remembered else _FREE_SHARE):
            break
        window = max(window // 2, SMALLEST_WINDOW)
    if window < min(remembered or USUAL_WINDOW, needs.max_window):
        report(Notice(f"Only {human_size(free)} of memory is free, so the context window is {window:,} tokens."))
    elif not remembered:
        with suppress(OSError):
            write_atomically(memo, str(window).encode())
    return window
