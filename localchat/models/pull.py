"""From a name to an installed model: plan, download, quantize, check, record."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import UNSET, UnsetType, structs

from localchat import hardware
from localchat.config import folder, load_settings
from localchat.errors import LocalchatError, ModelError, ModelNotFoundError, UsageError
from localchat.messages import Notice, Progress, Report
from localchat.models import hub_cache, quality
from localchat.models.download import download
from localchat.models.files import children, delete_tree
from localchat.models.hub import HubError, RepoAccessError
from localchat.models.locks import file_lock
from localchat.models.manifest import ModelManifest, folder_manifest, hub_manifest
from localchat.models.names import Name, backend_for, parse
from localchat.models.plan import Plan, TooLargeError, make_plan
from localchat.models.quantize import add_vision, check_tokenizer, quantize
from localchat.models.recall import usable_recall_model
from localchat.models.records import RECORD, Record, read_record, record_folder, write_record
from localchat.models.remove import unused_files
from localchat.models.resolve import is_on_hub, locate, to_fetch
from localchat.models.store import Installed, examine_records
from localchat.models.vision import has_processor, has_vision_tower

Agree = Callable[[Plan], bool]


class DeclinedError(ModelNotFoundError):
    """`agree` said no."""


def pull(name: str, report: Report, *, force: bool = False, agree: Agree | None = None) -> Installed:
    """Install or update a model. `report` may raise to cancel; `agree` is asked once the plan is shown."""
    wanted = _installed_variant(_parse(name))
    found = _look_up(wanted, report)
    if isinstance(found, Installed):
        return found
    return _install(found, found.tag or wanted.tag, report, force, agree)


def make(name: str, quant: str, report: Report, *, force: bool = False, agree: Agree | None = None) -> Installed:
    """Quantize a model's full-size weights. The hub is only asked if they are not on this machine."""
    full = structs.replace(_parse(name), tag="full")
    try:
        manifest = folder_manifest(locate(full))
    except ModelNotFoundError:
        if not is_on_hub(full):
            raise
        manifest = hub_manifest(full, ready_gguf=False)
    if _lacks_processor(manifest) and is_on_hub(full):
        with suppress(HubError):  # the copy here still serves for text
            manifest = hub_manifest(full, ready_gguf=False)
    return _install(manifest, quant.lower().removeprefix(":"), report, force, agree)


def pull_first(names: Sequence[str], report: Report, agree: Agree) -> Installed:
    """The first of these that can be installed. `agree` is asked about each, and a no ends the search."""
    for name in names[:-1]:
        try:
            return pull(name, report, agree=agree)
        except ModelError as error:
            if isinstance(error, HubError) and not isinstance(error, RepoAccessError):
                raise  # the network or the hub is at fault, and would fail the next one too
            report(Notice(str(error) if name == names[0] else error.cause))
    return pull(names[-1], report, agree=agree)


def _parse(name: str) -> Name:
    if name.startswith("@"):
        raise UsageError(
            f"{name} runs on another machine, so there is nothing to fetch.", "See `localchat remote list`."
        )
    return to_fetch(parse(name))


def _lacks_processor(manifest: ModelManifest) -> bool:
    """Of a model on this machine that could see. Earlier versions did not download those settings."""
    return bool(manifest.folder and has_vision_tower(manifest.config or {}) and not has_processor(manifest.folder))


def _look_up(name: Name, report: Report) -> ModelManifest | Installed:
    if not is_on_hub(name):
        return _on_disk(name)
    report(Progress(f"looking up {name.untagged}"))
    try:
        return hub_manifest(name)
    except HubError as error:
        try:
            found = _on_disk(name)
        except LocalchatError:
            raise error from None
        report(Notice(f"{error.cause} Using the copy on this machine."))
        return found


def _on_disk(name: Name) -> ModelManifest | Installed:
    if name.tag not in (None, "full"):
        with suppress(LocalchatError):
            return folder_manifest(locate(structs.replace(name, tag="full")))
    return locate(name)


def _installed_variant(name: Name) -> Name:
    with suppress(LocalchatError):
        if not (name.tag or name.file) and (record := locate(name).record).is_own:
            return parse(record.id)
    return name


def _install(manifest: ModelManifest, quant: str | None, report: Report, force: bool, agree: Agree | None) -> Installed:
    settings = load_settings()
    plan = make_plan(
        manifest, quant, settings.window, hardware.detect().using(settings.device), usable_recall_model(settings)
    )
    current = _up_to_date(plan)
    if current and plan.vision and not current.vision:
        plan = plan.vision_only()
    if current and not plan.adds_vision and (plan.needs_quantizing or not plan.download):
        report(Notice(f"{plan.id} is up to date."))
    else:
        report(Notice(plan.describe()))
        if plan.too_large and not force:
            anyway = f"`localchat pull {plan.id} --force` goes on anyway."
            raise TooLargeError(plan.too_large.cause, f"{plan.too_large.hint} {anyway}")
    if agree and not agree(plan):
        raise DeclinedError("Nothing was downloaded.", "`localchat search` shows models to choose from.")
    lock = folder("state") / "locks" / record_folder(plan.id).name
    with file_lock(lock, lambda: report(Progress(f"waiting for another pull of {plan.id}"))):
        if not plan.needs_quantizing:
            return _record_download(plan, _fetch(plan, report))
        if current := _up_to_date(plan):
            return _complete(current, plan, report)
        return _quantize_and_record(plan, _fetch(plan, report), report)


def _complete(model: Installed, plan: Plan, report: Report) -> Installed:
    """Give quantized weights the vision weights that they lack."""
    if plan.vision and not model.vision:
        add_vision(_fetch(plan, report), Path(model.weights.path), report)
    if (sees := _has_vision(plan)) not in (UNSET, model.record.vision):
        model = structs.replace(model, record=structs.replace(model.record, vision=sees))
        write_record(model.record)
    return model


def _has_vision(plan: Plan) -> bool | UnsetType:
    """A folder on this machine may hold only part of its repo, so it cannot say no."""
    return plan.vision is not None if plan.vision or plan.manifest.repo else UNSET


def _up_to_date(plan: Plan) -> Installed | None:
    record = read_record(record_folder(plan.id))
    current = examine_records([record])[0] if record and record.origin == plan.manifest.origin else []
    return next((model for model in current if not model.broken), None)


def _fetch(plan: Plan, report: Report) -> Path:
    """The folder that holds the plan's source."""
    manifest, files = plan.manifest, plan.files
    if manifest.repo is None:
        assert manifest.folder
        return manifest.folder
    if plan.needs_quantizing and plan.download:
        small = [file for file in files if not file.path.endswith(".safetensors")]
        check_tokenizer(download(manifest.repo, small, report), plan.quant)
    return download(manifest.repo, files, report)


def _record_download(plan: Plan, source: Path) -> Installed:
    if plan.manifest.repo is None:
        return locate(parse(plan.id))
    path = source / plan.manifest.paths[plan.quant][0] if backend_for(plan.quant) == "gguf" else source
    model = Installed.of(Record(plan.id, str(path), "downloaded", plan.manifest.origin, vision=_has_vision(plan)))
    old = read_record(record_folder(plan.id))
    write_record(model.record)
    if old and (snapshot := hub_cache.snapshot_of(Path(old.path))) and snapshot != source:
        with suppress(OSError):  # Windows keeps a file that a worker has open
            hub_cache.delete(unused_files([snapshot], plan.quant))
    return model


def _quantize_and_record(plan: Plan, source: Path, report: Report) -> Installed:
    """The record is written last, so weights that are unfinished or unchecked are never listed."""
    place, original = record_folder(plan.id), Installed.of(Record(plan.manifest.base, str(source), "path")).weights
    target = place / f"{plan.manifest.origin[:12]}{'.gguf' if backend_for(plan.quant) == 'gguf' else ''}"
    if (old := read_record(place)) and old.path == str(target):
        (place / RECORD).unlink()
    try:
        quantize(source, plan.quant, target, report)
        measured = quality.check(original, target, plan.quant, report)
        record = Record(
            plan.id, str(target), "quantized", plan.manifest.origin, original.size, measured, vision=_has_vision(plan)
        )
        write_record(record)
    finally:
        name = Path(kept.path).name if (kept := read_record(place)) else None
        for child in children(place):
            if not kept or child.name not in (name, f"mmproj-{name}", RECORD):
                with suppress(OSError):
                    delete_tree(child)
        with suppress(OSError):
            place.rmdir()
    return Installed.of(record)
