"""Which records a name means. Names are only compared here, never opened."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from msgspec import structs

from localchat.errors import ModelNotFoundError, UsageError
from localchat.models import catalog, hub_cache, ollama
from localchat.models.gguf_files import linked_file
from localchat.models.names import OLLAMA, Name, is_hub_id, is_quant, quant_in, split_tag, tag_among
from localchat.models.records import Record

_VERSIONED = re.compile(r"[a-z-]+\d[\d.]*")  # llama3.2, deepseek-r1


def matching_records(name: Name, records: Iterable[Record]) -> list[Record]:
    """Those that a name means, whatever their tags: by id, by catalog name, or by an id's last part."""
    file = None if name.tag else name.file
    bases = [(_base(record), record) for record in records if not file or _holds(record, file)]
    if name.is_path:
        return [record for base, record in bases if base == name.base]
    wanted = name.untagged.casefold()
    if "/" in name.base or not bases:
        return [record for base, record in bases if base.casefold() == wanted]
    entry = catalog.lookup(name.base)
    repos = [Name(repo, revision=name.revision).untagged.casefold() for repo in entry.repos] if entry else []
    return [record for base, record in bases if base.casefold() in repos or wanted == _short(base)]


def refuse_ambiguous(name: Name, records: Iterable[Record]) -> None:
    """Refuse a short name that matches several models."""
    bases = set(map(_base, records))
    if len(bases) > 1 and not name.is_path and "/" not in name.base:
        entry = catalog.lookup(name.base)
        if entry is None or not bases <= set(entry.repos):
            raise _ambiguous(name, bases)


def translate(name: Name, records: Sequence[Record], to_fetch: bool = False) -> Name:
    """A name as Ollama writes it, in localchat's form. One that means any of `records` as it stands is kept.

    It becomes a model among `records`, or else the catalog's. The catalog's comes first if it is `to_fetch`.
    """
    if name.is_path:
        return name
    if _is_among(name, records):
        return structs.replace(name, tag=tag_among(name.tag, set(map(_tag, matching_records(name, records)))))
    if is_hub_id(name.base) and not to_fetch:
        kept_by_ollama = structs.replace(name, base=OLLAMA + name.base)
        if _is_among(kept_by_ollama, records):
            return kept_by_ollama
    # Ollama's own models all have the family's name, whatever their size, so only their exact tags count.
    others = [record for record in records if record.source != "Ollama"]
    wanted = ollama.read_name(name)
    is_ours = matching_records(name, others) or (wanted is None and not name.base.startswith(OLLAMA))
    if name.tag == "latest" and is_ours:
        return structs.replace(name, tag=None)
    if wanted is None:
        return name
    bases = _same_model(wanted, others)
    if wanted.entry and (to_fetch or not bases or not bases.isdisjoint(wanted.entry.repos)):
        # Not the catalog's name, which may also be the last part of the untuned model's id.
        return Name(wanted.entry.repo.rpartition("/")[2], wanted.quant)
    if len(bases) > 1:
        raise _ambiguous(name, bases)
    return Name(bases.pop(), wanted.quant) if bases else name


def unknown_ollama_name(name: Name, records: Sequence[Record]) -> ModelNotFoundError | None:
    """The error for a name that `translate` could not place, if it is plainly one of Ollama's."""
    others = [record for record in records if record.source != "Ollama"]
    looks_so = not is_quant(name.tag) if name.tag else _VERSIONED.fullmatch(name.base)
    if not (name.base.startswith(OLLAMA) or (looks_so and "/" not in name.base)) or matching_records(name, others):
        return None
    text = str(name).removeprefix(OLLAMA)
    if (wanted := ollama.read_name(Name(*split_tag(text.rpartition("/")[2])))) is None:
        return None
    known = {entry.repo: entry.name for entry in catalog.entries()}
    known |= {_base(record): known.get(_base(record), record.id) for record in others}
    kin = [shown for repo, shown in known.items() if ollama.identify_repo(repo).family == wanted.identity.family]
    return ModelNotFoundError(
        f"{text} is a name in Ollama's form, and no such model is installed or in the catalog.",
        f"Find it on Hugging Face with `localchat search {wanted.search_words} gguf`, and pull that repo. Or run "
        f"`ollama pull {text}`: localchat uses Ollama's models in place."
        + (f" Of that family, localchat knows {', '.join(kin)}." if kin else ""),
    )


def _is_among(name: Name, records: Iterable[Record]) -> bool:
    """A quant need not be a record's tag: the weights can say it."""
    return any(is_quant(name.tag) or name.tag in (None, _tag(record)) for record in matching_records(name, records))


def _same_model(wanted: ollama.OllamaName, records: Iterable[Record]) -> set[str]:
    """The bases that suit it best: those with its quant, tuned for chat, and localchat's own."""
    ranked: dict[tuple[bool, bool, bool], set[str]] = {}
    for record in records:
        if wanted.identity.covers(identity := ollama.identify_repo(_base(record))):
            rank = _tag(record) == wanted.quant, identity.is_tuned, record.is_own
            ranked.setdefault(rank, set()).add(_base(record))
    return ranked[max(ranked)] if ranked else set()


def _holds(record: Record, file: str) -> bool:
    """Weights that were quantized here stand for their repo's file of that quant."""
    path = Path(record.path)
    if record.source == "quantized":
        return _tag(record) == quant_in(PurePosixPath(file).name)
    if snapshot := hub_cache.snapshot_of(path):
        return linked_file(file, [path.relative_to(snapshot).as_posix()]) is not None
    return linked_file(PurePosixPath(file).name, [path.name]) is not None


def _ambiguous(name: Name, bases: set[str]) -> UsageError:
    return UsageError(f"{name} could mean {' or '.join(sorted(bases))}.", "Give the whole name.")


def _base(record: Record) -> str:
    return split_tag(record.id)[0]


def _tag(record: Record) -> str | None:
    return split_tag(record.id)[1]


def _short(base: str) -> str:
    return base.replace("\\", "/").rpartition("/")[2].casefold()
