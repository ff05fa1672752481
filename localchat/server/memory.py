"""Whether memory has room for one more model, and whether it has run short."""

from collections.abc import Sequence

from localchat import hardware
from localchat.errors import ModelError
from localchat.server.worker import Worker

_SHORT_BYTES = 300 * 2**20


def has_room(newcomer: Worker, loaded: Sequence[Worker]) -> bool:
    """For all that it would get if it were alone. Reads model files and asks the GPU's driver, so it may block."""
    from localchat.models.budget import MemoryBudget, after_unloading
    from localchat.models.memory import fit_installed

    machine = hardware.detect()
    now, on_gpu = MemoryBudget.of(machine), [worker.ready.gpu_memory for worker in loaded if worker.ready]
    in_ram = sum(map(_footprint, loaded)) - (0 if now.shared else sum(on_gpu))
    wanted = fit_installed(newcomer.model, newcomer.options, after_unloading(machine, in_ram, on_gpu))
    # The system counts mapped weights as free memory, so the models' own sizes are checked too.
    return wanted.in_ram <= min(now.ram_free, now.ram_limit - in_ram) and (now.shared or wanted.on_gpu <= now.gpu_free)


def is_short() -> bool:
    return hardware.free_memory() < _SHORT_BYTES


def _footprint(worker: Worker) -> int:
    from localchat.models.memory import footprint

    assert worker.ready
    try:
        return footprint(worker.model, worker.options.draft_model, dtype=worker.ready.dtype).total(worker.ready.window)
    except ModelError:  # its files were deleted while it was loaded, which must not keep other models out
        return 0
