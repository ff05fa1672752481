"""Loads a model the fastest way that passes its self-test, and what drafts for it."""

import gc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from localchat import hardware
from localchat.backends import loading
from localchat.backends.base import Backend, Predictor, Setup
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
    pace: selftest.Pace
    can_shift: bool
    predictor: prediction.Timed | None


def load(model: ModelSpec, options: LoadOptions, tell: Tell) -> Loaded:
    threads = options.threads or hardware.default_threads()
    draft = options.draft_model
    wants_head = options.speculate and options.draft == "auto" and examine(Path(model.path)).has_mtp_head

    def attempt(setup: Setup) -> tuple[Backend, Setup, bool, selftest.Pace]:
        window = choose_window(model, draft, setup.device, options.window, tell)
        backend, setup = _open(model, setup._replace(mtp=wants_head), options, window, threads, tell)
        try:
            tell(Progress("testing the model"))
            logits = selftest.check(backend)
            can_shift = options.shift and backend.can_shift
            if can_shift and not selftest.shifts_soundly(backend, logits):
                can_shift = False
                tell(Notice("This model's cache did not shift soundly, so a long chat is re-read after each cut."))
            return backend, setup, can_shift, selftest.measure(backend, in_tiles=not setup.kernels)
        except Exception:
            backend.close()
            raise

    backend, setup, can_shift, pace = first_working(model, options, attempt, tell)
    predictor = _load_draft(draft, model, backend, options, threads, tell) if draft else backend.mtp_head
    if options.speculate and options.draft == "auto" and not predictor:
        _suggest_draft(model, tell)
    engine = engine_info(model, setup, (draft.id if draft else "mtp") if predictor else None)
    timed = prediction.measure(predictor, backend, pace.step_seconds) if predictor else None
    return Loaded(backend, Ready(engine, backend.window, threads, setup.dtype), pace, can_shift, timed)


def _open(
    model: ModelSpec, setup: Setup, options: LoadOptions, window: int, threads: int, tell: Tell
) -> tuple[Backend, Setup]:
    if options.kernels:
        return open_fastest(model, setup, window, threads, tell)
    return loading.open_backend(model, setup, window, threads), setup


def _load_draft(
    draft: ModelSpec, model: ModelSpec, target: Backend, options: LoadOptions, threads: int, tell: Tell
) -> Predictor | None:
    def attempt(setup: Setup) -> Backend:
        backend, _ = _open(draft, setup, options, DRAFT_WINDOW, threads, tell)
        selftest.check(backend)
        return backend

    tell(Progress("loading the draft model"))
    try:
        backend = first_working(draft, options, attempt, tell)
    except ModelError as error:
        tell(Notice(f"{model.id} runs without its draft model. {error}"))
        return None
    if difference := tokenizer_difference(target.text.tokenizer, backend.text.tokenizer):
        raise ModelError(
            f"{draft.id} cannot draft for {model.id}, as their tokenizers differ: {difference}. "
            "Set draft_model to a small model of the same family, or to auto or none."
        )
    return DraftModel(backend, target.vocab_size)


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
