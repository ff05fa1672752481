"""Loads a model the fastest way that passes its self-test."""

import gc
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from localchat import hardware
from localchat.backends import loading
from localchat.backends.base import Backend, Setup
from localchat.engine import selftest
from localchat.engine.window import choose_window
from localchat.errors import LocalchatError, ModelError
from localchat.messages import EngineInfo, LoadOptions, ModelSpec, Notice, Progress, Ready

T = TypeVar("T")
Tell = Callable[[Progress | Notice], None]


class Loaded(NamedTuple):
    backend: Backend
    ready: Ready
    pace: selftest.Pace
    can_shift: bool


def load(model: ModelSpec, options: LoadOptions, tell: Tell) -> Loaded:
    threads = options.threads or hardware.default_threads()

    def attempt(setup: Setup) -> Loaded:
        window = choose_window(model, setup.device, options.window, tell)
        backend = loading.open_backend(model, setup, window, threads)
        try:
            tell(Progress("testing the model"))
            logits = selftest.check(backend)
            can_shift = options.shift and backend.can_shift
            if can_shift and not selftest.shifts_soundly(backend, logits):
                can_shift = False
                tell(Notice("This model's cache did not shift soundly, so a long chat is re-read after each cut."))
            ready = Ready(engine_info(model, setup), window, threads, setup.dtype)
            return Loaded(backend, ready, selftest.measure(backend), can_shift)
        except Exception:
            backend.close()
            raise

    return first_working(model, options, attempt, tell)


def first_working(model: ModelSpec, options: LoadOptions, attempt: Callable[[Setup], T], tell: Tell) -> T:
    """Try each device and dtype in turn, announcing every fallback."""
    setups = loading.setups(model, options.device)
    if options.device == "auto" and setups[0].device == "cpu" and (gpu := hardware.find_gpu()):
        tell(Notice(f"Running on the CPU: this install cannot use the {gpu.name}. `localchat doctor` says why."))
    for setup, following in zip(setups, [*setups[1:], None], strict=True):
        try:
            return attempt(setup)
        except Exception as error:  # torch and its kernels raise many kinds
            reason = str(error).strip().partition("\n")[0].rstrip(". ") or type(error).__name__
            advice = "" if isinstance(error, LocalchatError) and ". " in reason else " Try another variant of it."
        if following is None:
            break
        tell(Notice(f"{model.id} failed on {setup}: {reason}. Trying {following}."))
        gc.collect()
    raise ModelError(f"{model.id} failed on {setup}: {reason}.{advice}")


def engine_info(model: ModelSpec, setup: Setup) -> EngineInfo:
    return EngineInfo(model.id, model.backend, setup.device, model.quant)
