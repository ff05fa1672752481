"""Opens a model on localchat's own kernels, once they have proved as right and as fast on it as the stock ones."""

import gc
import logging
from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np
from msgspec import structs

from localchat.backends import loading
from localchat.backends.base import Backend, BackendSetup, Logits
from localchat.backends.kernels.library import Kernels, UnavailableError
from localchat.backends.kernels.verdicts import Verdict, find_verdict
from localchat.backends.limits import MAX_STEP_TOKENS
from localchat.engine import selftest
from localchat.errors import LocalchatError, first_line
from localchat.messages import ModelSpec, Notice, Progress, Report

log = logging.getLogger("localchat")
_UNQUANTIZED = ("full", "f32", "f16", "bf16")
_TOKENS = 12
_MAX_KL = 0.1  # at the median token. Rounding gives up to 0.02, and far more at a text's first token
_MOST_SLOWER = 1.15  # within a busy machine's noise
_TRIES = 3


class _Sample(NamedTuple):
    logits: Logits
    seconds: tuple[float, float]  # for one token, and for several


def open_fastest(
    model: ModelSpec, stock: BackendSetup, window: int, threads: int, report: Report
) -> tuple[Backend, BackendSetup]:
    """The model, and the setup that it is on: `stock`, with our kernels if they pass."""
    kernels = _own_kernels(model) if stock.device == "cpu" and model.quant not in _UNQUANTIZED else None
    ours, saved = stock._replace(kernels=kernels), find_verdict(model, kernels) if kernels else None
    if saved and saved.failure:  # the user was told when it failed
        log.warning(_on_stock(model, saved.failure))
        return loading.open_backend(model, stock, window, threads), stock
    if saved or not kernels:
        return loading.open_backend(model, ours, window, threads), ours

    report(Progress("checking the kernels"))
    for _ in range(_TRIES):  # the two are timed in turn, so that a busy moment does not decide this
        with closing(loading.open_backend(model, stock, MAX_STEP_TOKENS, threads)) as reference:
            wanted = _sample(reference)
        gc.collect()
        verdict = Verdict.pending(model, kernels)
        verdict.save()  # so that the service can put a crash down to the kernels
        try:
            with ExitStack() as unless_passed:
                backend = unless_passed.enter_context(closing(loading.open_backend(model, ours, window, threads)))
                found = _sample(backend)
                wrong, slow = _difference(wanted, found), _slowness(wanted, found)
                verdict = structs.replace(verdict, checked=True, failure=wrong or slow)
                if not verdict.failure:
                    unless_passed.pop_all()
                    verdict.save()
                    return backend, ours
        except Exception as error:  # as when memory is short. That may pass, so the next load checks again
            reason = f'"{error.cause}"' if isinstance(error, LocalchatError) else first_line(error)
            verdict = structs.replace(verdict, failure=f"they failed: {reason}")
            break
        if wrong:
            break
    gc.collect()
    backend = loading.open_backend(model, stock, window, threads)  # if this fails too, they were not at fault
    verdict.save()
    report(Notice(_on_stock(model, verdict.failure), detail=True))
    return backend, stock


def _own_kernels(model: ModelSpec) -> Kernels | None:
    try:
        return loading.own_kernels(model.backend)
    except UnavailableError as error:  # `doctor` says why too
        log.warning(_on_stock(model, error.reason))
        return None


def _on_stock(model: ModelSpec, reason: str) -> str:
    return f"{model.id} runs on the stock kernels. localchat's own are not used, as {reason}."


def _difference(stock: _Sample, ours: _Sample) -> str:
    kl = np.median(selftest.divergence(stock.logits, ours.logits))
    return "" if kl < _MAX_KL else f"their results differ from the stock ones (KL {kl:.2f})"


def _slowness(stock: _Sample, ours: _Sample) -> str:
    ratio = max(own / usual for own, usual in zip(ours.seconds, stock.seconds, strict=True))
    return "" if ratio <= _MOST_SLOWER else f"they took {ratio:.1f} times as long as the stock ones"


def _sample(backend: Backend) -> _Sample:
    selftest.timed_step(backend, 1, tries=1)  # which reads the weights in, or packs them
    (_, one), (logits, several) = selftest.timed_step(backend, 1), selftest.timed_step(backend, _TOKENS)
    return _Sample(logits, (one, several))
