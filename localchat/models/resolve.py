"""From what the user typed to installed weights. Never touches the network, and imports nothing slow."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from localchat.backends.builds import has_gguf
from localchat.config import folder, load_settings
from localchat.errors import LocalchatError, ModelError, ModelNotFoundError, UsageError
from localchat.messages import ModelSpec
from localchat.models import catalog, hub_cache
from localchat.models.external import external_records, in_hub_cache
from localchat.models.files import children, write_atomically
from localchat.models.gguf_files import gguf_in_folder
from localchat.models.matching import matching_records, refuse_ambiguous, translate, unknown_ollama_name
from localchat.models.names import Name, is_hub_id, parse, split_tag
from localchat.models.records import Record, fingerprint, read_record, record_folder
from localchat.models.store import Damaged, Installed, candidates, examine_records, installed, own_records

# Of one model's installed variants, the one that a name without a tag means. Other tags come after "q4_0".
_PREFERRED = ("latest", "q8_0", "int8", "q6_k", "q5_k_m", "q4_k_m", "int4", "q4_0", "", "bf16", "f16", "full", "f32")


def resolve(name: str | None) -> ModelSpec:
    """None means the `model` setting, else the model last used, else the best installed one for chat."""
    name = name or load_settings().model
    if name is None:
        return _last_used() or _best_installed()
    if name.startswith("@"):
        return _remote(name)
    return locate(parse(name)).spec


def _remote(name: str) -> ModelSpec:
    from localchat.models.remotes import remote_spec

    return remote_spec(name)


def remember(model: ModelSpec) -> None:
    """Make a chat model the one that is used when none is named. Text never leaves the machine by default."""
    with suppress(OSError):
        if model.kind == "chat" and not model.remote and _read_last() != model.id:
            write_atomically(folder("state") / "last-model", os.fsencode(model.id))


def locate(name: Name) -> Installed:
    if name.is_path:
        return _at_path(name)
    own = own_records()
    found, damaged = _variants(name, own)
    if not any(map(_is_usable, found)):
        external = list(external_candidates(name))
        if (translated := translate(name, own + external)) != name:
            return locate(translated)
        others, also_damaged = _variants(name, external)
        found, damaged = found + others, damaged + also_damaged
        if not found:
            raise (not damaged and unknown_ollama_name(name, own + external)) or _not_installed(name, damaged)
    refuse_ambiguous(name, (model.record for model in found))
    return min(found, key=_preference)


def to_fetch(name: Name) -> Name:
    """The name under which to look for it on the hub."""
    return translate(name, candidates(), to_fetch=True)


def is_on_hub(name: Name) -> bool:
    """Whether the hub could have it."""
    name = to_fetch(name)
    return not name.is_path and (is_hub_id(name.base) or catalog.lookup(name.base) is not None)


def external_candidates(name: Name) -> Iterable[Record]:
    """Other programs' models that `name` might mean."""
    if name.revision:
        repos = [repo for repo in hub_cache.cached_repos() if repo.casefold() == name.base.casefold()]
        return [record for repo in repos for record in in_hub_cache(repo, name.revision)]
    return external_records()


def _variants(name: Name, records: Iterable[Record]) -> tuple[list[Installed], list[Damaged]]:
    matches = matching_records(name, records)
    tagged = [record for record in matches if name.tag in (None, split_tag(record.id)[1])]
    if tagged:
        return examine_records(tagged)
    # Ollama's tags, and the names of some files, do not say what type the weights are.
    return [
        model
        for model in examine_records(r for r in matches if r.source != "quantized")[0]
        if _has_quant(model, name.tag)
    ], []


def _has_quant(model: Installed, quant: str | None) -> bool:
    return model.weights.quant == quant


def _not_installed(name: Name, damaged: list[Damaged]) -> LocalchatError:
    for entry in damaged:
        if entry.record.source != "Hugging Face cache":  # which also holds unfinished downloads
            return entry.error
    if not (name.is_path or damaged or is_on_hub(name)):
        import difflib

        close = difflib.get_close_matches(name.base.casefold(), [entry.name for entry in catalog.entries()], 1, 0.7)
        suggestion = f"Did you mean {close[0]}? " if close else ""
        return ModelNotFoundError(
            f"No model is named {name}.",
            f"{suggestion}`localchat list` shows those installed, and `localchat search` others.",
        )
    damage = f" {damaged[0].error.cause}" if damaged else ""
    return ModelNotFoundError(
        f"{name} is not installed.{damage}", f"Get it with `localchat pull {name}`, or see `localchat list`."
    )


def _at_path(name: Name) -> Installed:
    path = Path(name.base)
    if path.suffix == ".safetensors" and path.exists():
        return _at_path(Name(str(path.parent), name.tag, is_path=True))
    made = read_record(record_folder(str(name))) if name.tag else None
    if made and (not path.exists() or made.origin == fingerprint(path)):
        return _examine_record(made, name)
    if not os.path.lexists(path):
        raise ModelError(f"There is no file or folder {path}.", "Check the path, or see `localchat list`.")
    if path.is_dir():
        return _in_folder(name, path, is_stale=made is not None)
    model = Installed.of(Record(name.base, name.base, "path"))
    if name.tag not in (None, model.weights.quant):
        raise UsageError(f"{path} is {model.weights.quant}.", "Other types are made from the model's safetensors.")
    return model


def _examine_record(record: Record, name: Name) -> Installed:
    whole, damaged = examine_records([record])
    if not whole:
        raise _not_installed(name, damaged)
    return whole[0]


def _in_folder(name: Name, path: Path, is_stale: bool) -> Installed:
    names = [child.name for child in children(path)]
    ready = gguf_in_folder(path, names)
    has_safetensors = any(child.endswith(".safetensors") for child in names)
    if name.tag in ready or (ready and not has_safetensors):
        tag = name.tag or min(ready, key=tag_rank)
        if tag not in ready:
            raise UsageError(f"{path} has no {tag} file.", f"Choose from: {', '.join(ready)}.")
        return Installed.of(Record(f"{path}:{tag}", str(path / ready[tag]), "path"))
    weights = Installed.of(Record(name.base, name.base, "path")).weights
    if name.tag not in (None, weights.quant):
        missing = _not_installed(name, [])
        raise ModelNotFoundError(f"{path} has changed since {name} was made.", missing.hint) if is_stale else missing
    return Installed(Record(f"{path}:{weights.quant}", name.base, "path"), weights)


def _can_run(model: Installed) -> bool:
    return model.spec.backend == "torch" or has_gguf()


def _is_usable(model: Installed) -> bool:
    return _can_run(model) and not model.broken


def tag_rank(tag: str | None) -> int:
    return _PREFERRED.index(tag if tag in _PREFERRED else "")


def _preference(model: Installed) -> tuple[bool, bool, bool, int]:
    is_last, tag = model.record.id == _read_last(), split_tag(model.record.id)[1]
    return not _can_run(model), model.broken is not None, not is_last, tag_rank(tag)


def _read_last() -> str | None:
    try:
        return os.fsdecode((folder("state") / "last-model").read_bytes())
    except (OSError, ValueError):
        return None


def _last_used() -> ModelSpec | None:
    if (last := _read_last()) is None:
        return None
    try:
        model = locate(parse(last))
    except LocalchatError:
        return None
    return model.spec if _is_usable(model) else None


def _best_installed() -> ModelSpec:
    """The largest that runs well here, or else the smallest. localchat's own come before other programs'."""
    from localchat import hardware
    from localchat.models.budget import MemoryBudget, usable
    from localchat.models.memory import comfortable_size

    machine = hardware.detect()
    limit = MemoryBudget.of(machine).limit
    chat = [
        model
        for model in installed()
        if model.weights.kind == "chat"
        and _can_run(model)
        and (model.record.is_own or (model.weights.has_template and model.weights.size < limit / 2))
    ]
    chat = [model for model in chat if not model.broken] or chat
    models = [model for model in chat if model.record.is_own] or chat
    if not models:
        raise ModelNotFoundError("No chat model is installed.", "`localchat search` shows those that fit this machine.")
    comfortable = [m for m in models if m.weights.size <= comfortable_size(usable(machine, m.spec.backend))]
    best = max(comfortable, key=lambda m: m.weights.parameters) if comfortable else min(models, key=lambda m: m.size)
    variants = matching_records(parse(best.record.id), (model.record for model in comfortable))
    return min((model for model in comfortable if model.record in variants), key=_preference, default=best).spec
