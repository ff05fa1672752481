"""Loads a model the fastest way that passes its self-test, and its draft model or MTP head."""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec import structs

from localchat import hardware
from localchat.backends import loading
from localchat.backends.base import Backend, BackendSetup
from localchat.backends.limits import DRAFT_WINDOW
from localchat.backends.offload import Offload
from localchat.config import is_first_suggestion
from localchat.engine import selftest
from localchat.engine.drafting import prediction
from localchat.engine.drafting.draft_model import DraftModel, tokenizer_difference
from localchat.engine.kernel_check import open_fastest
from localchat.engine.placement import load_within_budget
from localchat.errors import LocalchatError, ModelError, cause_of, ran_out_of_memory
from localchat.messages import EngineInfo, LoadOptions, ModelSpec, Notice, Progress, Ready, Report
from localchat.models.broken import recording_self_test
from localchat.models.drafts import missing_draft
from localchat.models.weights import examine

T = TypeVar("T")


class Loaded(NamedTuple):
    backend: Backend
    ready: Ready
    profile: selftest.StepProfile
    can_shift: bool
    predictor: prediction.ProfiledPredictor | None


def load(model: ModelSpec, options: LoadOptions, report: Report) -> Loaded:
    threads = options.threads or hardware.default_threads()
    automatic = options.speculate and options.draft == "auto"
    wants_head = automatic and examine(Path(model.path)).has_mtp_head

    machine = hardware.detect()  # before the backend takes any of its memory

    def attempt(setup: BackendSetup, window: int) -> Loaded:
        if not wants_head:
            return _load_and_test(model, setup, options, window, threads, report)
        try:
            return _load_and_test(model, setup._replace(mtp=True), options, window, threads, report)
        except Exception as error:
            cause = cause_of(error)
        # If this fails too, the head was not at fault.
        loaded = _load_and_test(model, setup, options, window, threads, report)
        report(Notice(f"{model.id} runs without its MTP head, which failed: {cause}", detail=True))
        return loaded

    def attempt_within_budget(setup: BackendSetup) -> Loaded:
        loaded, gpu_memory = load_within_budget(model, options, setup, machine, attempt, report)
        return loaded._replace(ready=structs.replace(loaded.ready, gpu_memory=gpu_memory))

    loaded = load_with_fallbacks(model, options, attempt_within_budget, report)
    if options.draft_model:
        return _with_draft(loaded, options.draft_model, options, report)
    if automatic and not loaded.predictor:
        _suggest_draft(model, report)
    return loaded


def _load_and_test(
    model: ModelSpec, setup: BackendSetup, options: LoadOptions, window: int, threads: int, report: Report
) -> Loaded:
    backend, setup = _open(model, setup, options, window, threads, report)
    try:
        report(Progress("testing the model"))
        logits = selftest.check(backend)
        can_shift = options.shift and backend.can_shift
        if can_shift and not selftest.shift_is_correct(backend, logits):
            can_shift = False
            failed = "This model's KV cache failed its shift test, so a long chat is reprocessed after each cut."
            report(Notice(failed, detail=True))
        profile = selftest.profile_steps(backend, in_tiles=not setup.kernels)
        head = prediction.measure(backend.mtp_head, backend, profile.step_seconds) if backend.mtp_head else None
    except Exception:
        backend.close()
        raise
    ready = Ready(engine_info(model, setup, "mtp" if head else None), backend.window, threads, setup.dtype)
    return Loaded(backend, ready, profile, can_shift, head)


def _open(
    model: ModelSpec, setup: BackendSetup, options: LoadOptions, window: int, threads: int, report: Report
) -> tuple[Backend, BackendSetup]:
    if options.kernels:
        backend, setup = open_fastest(model, setup, window, threads, report)
    else:
        backend = loading.open_backend(model, setup, window, threads)
    for warning in backend.warnings:
        report(Notice(f"{model.id}: {warning}", detail=True))
    return backend, setup


def _with_draft(loaded: Loaded, draft: ModelSpec, options: LoadOptions, report: Report) -> Loaded:
    target, ready = loaded.backend, loaded.ready

    def attempt(setup: BackendSetup) -> prediction.ProfiledPredictor | str:
        backend, _ = _open(draft, setup, options, DRAFT_WINDOW, ready.threads, report)
        selftest.check(backend)
        difference = tokenizer_difference(target.text.tokenizer, backend.text.tokenizer)
        return difference or prediction.measure(
            DraftModel(backend, target.vocab_size), target, loaded.profile.step_seconds
        )

    report(Progress("loading the draft model"))
    try:
        # Silently, since a notice of its device would be taken for the model's.
        found = load_with_fallbacks(draft, options, attempt, lambda _: None)
    except ModelError as error:
        report(Notice(f"{ready.engine.model} runs without its draft model. {error}"))
        return loaded
    if isinstance(found, str):
        raise ModelError(
            f"{draft.id} cannot draft for {ready.engine.model}, as their tokenizers differ: {found}.",
            "Set draft_model to a small model of the same family, or to auto or none.",
        )
    engine = structs.replace(ready.engine, draft_model=draft.id)
    return loaded._replace(ready=structs.replace(ready, engine=engine), predictor=found)


def _suggest_draft(model: ModelSpec, report: Report) -> None:
    if (name := missing_draft(model)) and is_first_suggestion(name.partition(":")[0]):
        report(Notice(f"A small draft model would make this one answer faster. Get it with `localchat pull {name}`."))


def load_with_fallbacks(
    model: ModelSpec, options: LoadOptions, attempt: Callable[[BackendSetup], T], report: Report
) -> T:
    """Try each device and dtype in turn, announcing every fallback."""
    setups = loading.setups(model, options.device, examine(Path(model.path)).parameters)
    if options.device == "auto" and setups[0].device == "cpu" and (gpu := hardware.find_gpu()):
        little_to_gain = gpu.is_integrated or (gpu.device == "gpu" and model.backend == "torch")
        unused = f"Running on the CPU: this install cannot use the {gpu.name}. `localchat doctor` says why."
        report(Notice(unused, detail=little_to_gain))
    while True:
        setup, *setups = setups
        try:
            with recording_self_test(model, decisive=not setups and setup.device == "cpu"):
                return attempt(setup)
        except Exception as error:  # torch and its kernels raise many kinds
            cause = f"{model.id} failed on {setup}: {cause_of(error)}"
            hint = error.hint if isinstance(error, LocalchatError) else ""
            if ran_out_of_memory(error):  # the device's other dtypes are wider
                setups = [other for other in setups if other.device != setup.device]
        if not setups:
            raise ModelError(cause, hint or "Try another variant of it, or another model from `localchat search`.")
        report(Notice(f"{cause} Trying {setups[0]}.", detail=setups[0].device == setup.device))
        gc.collect()


def engine_info(model: ModelSpec, setup: BackendSetup, draft: str | None = None) -> EngineInfo:
    kernels = setup.kernels.name if setup.kernels else "stock"
    layers = len(examine(Path(model.path)).layout.layers)
    offload = setup.offload or Offload(layers, 0 if setup.device == "cpu" else layers)
    return EngineInfo(model.id, model.backend, setup.device, model.quant, kernels, draft, *offload)
