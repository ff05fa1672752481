"""Whether memory has room for one more model, and whether it has run short."""

from collections.abc import Sequence

from localchat import hardware
from localchat.errors import ModelError
from localchat.messages import ModelSpec
from localchat.server.worker import Worker

_MODELS_SHARE = 0.85  # of the machine's memory
_SHORT_BYTES = 300 * 2**20


def has_room(newcomer: Worker, loaded: Sequence[Worker]) -> bool:
    """Reads model files and asks the GPU's driver, so it may block."""
    needed = _footprint(newcomer)
    on_cuda = any(worker.ready and worker.ready.engine.device == "cuda" for worker in loaded)
    if on_cuda and newcomer.options.device != "cpu" and (gpu := hardware.find_gpu()):
        return needed <= gpu.free_memory
    # The system counts mapped weights as free memory, so the models' own sizes are checked too.
    unclaimed = hardware.total_memory() * _MODELS_SHARE - sum(map(_footprint, loaded))
    return needed <= min(hardware.free_memory(), unclaimed)


def is_short() -> bool:
    return hardware.free_memory() < _SHORT_BYTES


def likely_window(model: ModelSpec, wanted: int | None) -> int:
    """Of a model that is not loaded yet."""
    from localchat.models.memory import USUAL_WINDOW, footprint

    return min(wanted or USUAL_WINDOW, footprint(model).max_window)


def _footprint(worker: Worker) -> int:
    from localchat.models.memory import footprint

    window = worker.ready.window if worker.ready else likely_window(worker.model, worker.options.window)
    dtype = worker.ready.dtype if worker.ready else ""
    try:
        return footprint(worker.model, worker.options.draft_model, worker.options.device, dtype).total(window)
    except ModelError:
        if worker.ready:  # its files were deleted while it was loaded, which must not keep other models out
            return 0
        raise
