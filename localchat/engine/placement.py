"""Gives a model the context window and the GPU layers that the memory budget allows, and says what it got."""

import gc
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from localchat.backends import loading
from localchat.backends.base import BackendSetup
from localchat.backends.offload import Offload
from localchat.errors import ModelError, cause_of, ran_out_of_memory
from localchat.hardware import Gpu, Machine
from localchat.messages import LoadOptions, ModelSpec, Notice, Report
from localchat.models.budget import USUAL_WINDOW, usable
from localchat.models.memory import Footprint, MemoryFit, check_fit, footprint
from localchat.text import human_size

T = TypeVar("T")

_STEPS_DOWN = (0.85, 0.65, 0.4)  # of what was estimated to fit
_FULL_RAM_HINT = "Close other programs, or use a smaller model or --window."
_FULL_GPU_HINT = "Close other programs that use the GPU, or use --device cpu."


def load_within_budget(
    model: ModelSpec,
    options: LoadOptions,
    setup: BackendSetup,
    machine: Machine,
    attempt: Callable[[BackendSetup, int], T],
    report: Report,
) -> tuple[T, int]:
    """`attempt` takes a setup and a context window. Returns its result, and the estimate of its bytes on the GPU."""
    machine = usable(machine, model.backend, setup.device)
    needs = footprint(model, options.draft_model, setup.device, setup.dtype)
    fit = check_fit(needs, options.window, machine)
    about_window = _window_notice(model, needs, fit, options.window)
    gpu = None if setup.device == "cpu" else _gpu_in_use(machine.gpu, loading.find_gpu(model, setup.device))
    fit = check_fit(needs, fit.window, replace(machine, gpu=gpu))
    # A device that was named has no fallback, so an estimate alone does not rule it out.
    if gpu and needs.layout.layers and not fit.offload and options.device == "auto":
        no_room = f"The {gpu.name} has {human_size(gpu.free_memory)} free, which is not enough memory for one layer."
        raise ModelError(no_room, _FULL_GPU_HINT)
    if fit.is_short:  # said first, since the load may swap or be killed
        short = (
            f"{model.id} may need {human_size(fit.in_ram)} of memory, and can have {human_size(fit.budget.ram_free)}."
        )
        report(Notice(f"{short} If it is slow, close other programs, or use a smaller model or --window."))

    offloads = [None] if setup.device == "cpu" else _offloads_to_try(needs, fit)
    for offload in offloads:
        try:
            loaded = attempt(setup._replace(offload=offload), fit.window)
            break
        except Exception as error:  # torch and its kernels raise many kinds
            if not ran_out_of_memory(error):
                raise
            if offload == offloads[-1]:
                hint = _FULL_RAM_HINT if setup.device == "cpu" else _FULL_GPU_HINT
                raise ModelError(cause_of(error), hint) from error
            report(Notice(f"{model.id} failed with {offload}: {cause_of(error)} Trying with less.", detail=True))
        gc.collect()
    if about_window:
        report(about_window)
    if offload and offload.is_split:
        where = f"{model.id} does not fit the {gpu.name if gpu else 'GPU'}, so it runs with {offload}."
        report(Notice(f"{where} A smaller variant or --window would put more on the GPU, which is faster."))
    return loaded, 0 if setup.device == "cpu" else needs.on_gpu(fit.window, offload)


def _offloads_to_try(needs: Footprint, fit: MemoryFit) -> list[Offload | None]:
    """The one that should fit, and then smaller ones. If none should, they start from the whole model."""
    first = fit.offload or next(needs.layout.offloads(), None)
    smaller = (needs.largest_offload(fit.window, needs.on_gpu(fit.window, first) * share) for share in _STEPS_DOWN)
    return list(dict.fromkeys([first, *filter(None, smaller)]))


def _gpu_in_use(planned: Gpu | None, reported: Gpu | None) -> Gpu | None:
    """The plan's figures, unless the backend knows better: it has two GPUs, or the system tells little of this one."""
    if not planned or not reported:
        return planned or reported
    differs = abs(reported.total_memory - planned.total_memory) > planned.total_memory / 10
    return reported if differs or planned.device == "gpu" else planned


def _window_notice(model: ModelSpec, needs: Footprint, fit: MemoryFit, wanted: int | None) -> Notice | None:
    if wanted:
        text = f"{model.id} was trained for {needs.max_window:,} tokens, so that is its context window."
        return Notice(text) if wanted > fit.window else None
    preferred = fit.budget.preferred_window(needs.total, needs.max_window)
    if fit.window < preferred:
        return Notice(
            f"Memory is short, so the context window is {fit.window:,} tokens, which saves "
            f"{human_size(needs.total(preferred) - fit.needed)}. To have {preferred:,}, close other programs and add "
            f"--window {preferred}.",
            detail=fit.window >= USUAL_WINDOW,
        )
    if fit.window < min(USUAL_WINDOW, needs.max_window):
        return Notice(f"To fit this machine's memory, the context window is {fit.window:,} tokens.")
    return None
