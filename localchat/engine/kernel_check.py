"""Opens a model on localchat's own kernels, once they have proved as right and as fast on it as the stock ones."""

import gc
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import numpy as np
from msgspec import structs

from localchat.backends import loading
from localchat.backends.base import Backend, Logits, Setup
from localchat.backends.kernels.library import UnavailableError
from localchat.backends.kernels.verdicts import Verdict, find_verdict
from localchat.backends.limits import MAX_STEP_TOKENS
from localchat.engine import selftest
from localchat.errors import first_line
from localchat.messages import ModelSpec, Notice, Progress

Tell = Callable[[Progress | Notice], None]

_UNQUANTIZED = ("full", "f32", "f16", "bf16")
_TOKENS = 12
_MAX_KL = 0.1  # at the median token. Rounding gives up to 0.02, and far more at a text's first token
_MOST_SLOWER = 1.15  # within a busy machine's noise
_TRIES = 3


class _Sample(NamedTuple):
    logits: Logits
    seconds: tuple[float, float]  # for one token, and for several


def open_fastest(model: ModelSpec, stock: Setup, window: int, threads: int, tell: Tell) -> tuple[Backend, Setup]:
    """The model, and the setup that it is on: `stock`, with our kernels where they serve."""
    try:
        kernels = (
            loading.own_kernels(model.backend) if stock.device == "cpu" and model.quant not in _UNQUANTIZED else None
        )
    except UnavailableError:  # `doctor` says why
        kernels = None
    ours, verdict = stock._replace(kernels=kernels), kernels and find_verdict(model, kernels)
    if verdict or not kernels:
        setup = stock if verdict and verdict.failure else ours
        return loading.open_backend(model, setup, window, threads), setup

    tell(Progress("checking the kernels"))
    with closing(loading.open_backend(model, stock, MAX_STEP_TOKENS, threads)) as backend:
        wanted = _sample(backend)
    gc.collect()
    verdict = Verdict.pending(model, kernels)
    verdict.save()  # so that the service can put a crash down to the kernels
    opened = _checked(lambda: loading.open_backend(model, ours, window, threads), wanted)
    if not isinstance(opened, str):
        structs.replace(verdict, checked=True).save()
        return opened, ours
    gc.collect()
    backend = loading.open_backend(model, stock, window, threads)  # if this fails too, they were not at fault
    structs.replace(verdict, checked=True, failure=opened).save()
    tell(Notice(f"{model.id} runs on the stock kernels. localchat's own are not used, as {opened}."))
    return backend, stock


def _checked(open_ours: Callable[[], Backend], wanted: _Sample) -> Backend | str:
    """The backend, or what is wrong with it."""
    backend = None
    try:
        backend = open_ours()
        failure = _compare(backend, wanted)
    except Exception as error:  # torch and its kernels raise many kinds
        failure = f"they failed: {first_line(error)}"
    if backend and failure:
        backend.close()
    return failure or backend or ""


def _compare(backend: Backend, wanted: _Sample) -> str:
    for _ in range(_TRIES):  # a busy moment must not decide this for good
        found = _sample(backend)
        if not (kl := np.median(selftest.divergence(wanted.logits, found.logits))) < _MAX_KL:
            return f"their results differ from the stock ones (KL {kl:.2f})"
        ratio = max(ours / stock for ours, stock in zip(found.seconds, wanted.seconds, strict=True))
        if ratio <= _MOST_SLOWER:
            return ""
    return f"they took {ratio:.1f} times as long as the stock ones"


def _sample(backend: Backend) -> _Sample:
    selftest.timed_step(backend, 1, tries=1)  # which reads the weights in, or packs them
    (_, one), (logits, several) = selftest.timed_step(backend, 1), selftest.timed_step(backend, _TOKENS)
    return _Sample(logits, (one, several))
