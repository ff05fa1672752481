"""Loads a model the fastest way that passes its self-test, and what drafts for it."""

import gc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec import structs

from localchat import hardware
from localchat.backends import loading
from localchat.backends.base import Backend, Setup
from localchat.backends.limits import DRAFT_WINDOW
from localchat.config import folder
from localchat.engine import selftest
from localchat.engine.drafting import prediction
from localchat.engine.drafting.draft_model import DraftModel, tokenizer_difference
from localchat.engine.kernel_check import Tell, open_fastest
from localchat.engine.window import choose_window
from localchat.errors import LocalchatError, ModelError, first_line
from localchat.messages import EngineInfo, LoadOptions, ModelSpec, Notice, Progress, Ready
from localchat.models.drafts import missing_draft
from localchat.models.weights import examine

T = TypeVar("T")


class Loaded(NamedTuple):
    backend: Backend
    ready: Ready
    pace: selftest.StepProfile
    can_shift: bool
    predictor: prediction.ProfiledPredictor | None


def load(model: ModelSpec, options: LoadOptions, tell: Tell) -> Loaded:
    threads = options.threads or hardware.default_threads()
    automatic = options.speculate and options.draft == "auto"
    wants_head = automatic and examine(Path(model.path)).has_mtp_head

    def attempt(setup: Setup) -> Loaded:
        window = choose_window(model, options.draft_model, setup.device, options.window, tell)
        if not wants_head:
            return _tested(model, setup, options, window, threads, tell)
        try:
            return _tested(model, setup._replace(mtp=True), options, window, threads, tell)
        except Exception as error:
            reason = first_line(error)
        loaded = _tested(model, setup, options, window, threads, tell)  # if this fails too, the head was not at fault
        tell(Notice(f"{model.id} runs without its MTP head, which failed: {reason}."))
        return loaded

    loaded = first_working(model, options, attempt, tell)
    if options.draft_model:
        return _with_draft(loaded, options.draft_model, options, tell)
    if automatic and not loaded.predictor:
        _suggest_draft(model, tell)
    return loaded


def _tested(model: ModelSpec, setup: Setup, options: LoadOptions, window: int, threads: int, tell: Tell) -> Loaded:
    backend, setup = _open(model, setup, options, window, threads, tell)
    try:
        tell(Progress("testing the model"))
        logits = selftest.check(backend)
        can_shift = options.shift and backend.can_shift
        if can_shift and not selftest.shifts_soundly(backend, logits):
            can_shift = False
            tell(Notice("This model's cache did not shift soundly, so a long chat is re-read after each cut."))
        pace = selftest.measure(backend, in_tiles=not setup.kernels)
        head = prediction.measure(backend.mtp_head, backend, pace.step_seconds) if backend.mtp_head else None
    except Exception:
        backend.close()
        raise
    ready = Ready(engine_info(model, setup, "mtp" if head else None), backend.window, threads, setup.dtype)
    return Loaded(backend, ready, pace, can_shift, head)


def _open(
    model: ModelSpec, setup: Setup, options: LoadOptions, window: int, threads: int, tell: Tell
) -> tuple[Backend, Setup]:
    if options.kernels:
        return open_fastest(model, setup, window, threads, tell)
    return loading.open_backend(model, setup, window, threads), setup


def _with_draft(loaded: Loaded, draft: ModelSpec, options: LoadOptions, tell: Tell) -> Loaded:
    target, ready = loaded.backend, loaded.ready

    def attempt(setup: Setup) -> prediction.ProfiledPredictor | str:
        backend, _ = _open(draft, setup, options, DRAFT_WINDOW, ready.threads, tell)
        selftest.check(backend)
        difference = tokenizer_difference(target.text.tokenizer, backend.text.tokenizer)
        return difference or prediction.measure(
            DraftModel(backend, target.vocab_size), target, loaded.pace.step_seconds
        )

    tell(Progress("loading the draft model"))
    try:
        found = first_working(draft, options, attempt, lambda _: None)  # its device would be taken for the model's
    except ModelError as error:
        tell(Notice(f"{ready.engine.model} runs without its draft model. {error}"))
        return loaded
    if isinstance(found, str):
        raise ModelError(
            f"{draft.id} cannot draft for {ready.engine.model}, as their tokenizers differ: {found}.",
            "Set draft_model to a small model of the same family, or to auto or none.",
        )
    engine = structs.replace(ready.engine, draft_model=draft.id)
    return loaded._replace(ready=structs.replace(ready, engine=engine), predictor=found)


def _suggest_draft(model: ModelSpec, tell: Tell) -> None:
    if name := missing_draft(model):
        memo = folder("state") / "suggested" / name.partition(":")[0]
        with suppress(OSError):  # as when it has been said before
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.touch(exist_ok=False)
            tell(Notice(f"A small draft model would make this one answer faster. Get it with `localchat pull {name}`."))


def first_working(model: ModelSpec, options: LoadOptions, attempt: Callable[[Setup], T], tell: Tell) -> T:
    """Try each device and dtype in turn, announcing every fallback."""
    setups = loading.setups(model, options.device)
    if options.device == "auto" and setups[0].device == "cpu" and (gpu := hardware.find_gpu()):
        tell(Notice(f"Running on the CPU: this install cannot use the {gpu.name}. `localchat doctor` says why."))
    for setup, following in zip(setups, [*setups[1:], None], strict=True):
        try:
            return attempt(setup)
        except Exception as error:  # torch and its kernels raise many kinds
            reason = first_line(error)
            advice = "" if isinstance(error, LocalchatError) and ". " in reason else " Try another variant of it."
        if following is None:
            break
        tell(Notice(f"{model.id} failed on {setup}: {reason}. Trying {following}."))
        gc.collect()
    raise ModelError(f"{model.id} failed on {setup}: {reason}.{advice}")


def engine_info(model: ModelSpec, setup: Setup, draft: str | None = None) -> EngineInfo:
    kernels = setup.kernels.name if setup.kernels else "stock"
    return EngineInfo(model.id, model.backend, setup.device, model.quant, kernels, draft)
