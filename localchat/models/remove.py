"""Deletes what localchat made or fetched, and nothing else."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from localchat.backends.signature import split_parts
from localchat.errors import ModelError, ModelNotFoundError, StorageError, UsageError
from localchat.models import catalog, hub_cache
from localchat.models.files import delete_tree, files_under
from localchat.models.gguf_files import first_parts, possible_tags
from localchat.models.matching import matching_records, refuse_ambiguous, translate
from localchat.models.names import Name, is_hub_id, parse, split_tag
from localchat.models.records import RECORD, Record, read_records, record_folder
from localchat.models.resolve import external_candidates
from localchat.models.vision import is_projector, projector_of
from localchat.text import human_size

_HOW_TO_DELETE = {
    "Hugging Face cache": "Delete it with `hf cache rm`.",
    "LM Studio": "Delete it in LM Studio.",
    "Ollama": "Delete it with `ollama rm`.",
}


class Removal(Struct, frozen=True):
    id: str
    size: int  # the bytes that it frees
    folders: list[Path]  # localchat's own
    files: list[Path]  # in the Hugging Face cache
    note: str = ""

    def describe(self) -> str:
        return f"Removing {self.id} frees {human_size(self.size)}. {self.note}".rstrip()


def plan_removal(name: str) -> Removal:
    """A name without a tag means its one installed variant, with all that was downloaded to make it."""
    if name.startswith("@"):
        raise UsageError(f"{name} is a remote engine.", "Remove it with `localchat remote rm`.")
    wanted = parse(name)
    records = [*read_records(), *external_candidates(wanted)]
    wanted = translate(wanted, records)
    known = matching_records(wanted, records)
    if wanted.file:
        wanted = _by_tag(wanted, known)
        known = matching_records(wanted, records)
    refuse_ambiguous(wanted, known)
    matches = [record for record in known if wanted.tag in (None, split_tag(record.id)[1])]
    own = [record for record in matches if record.is_own]
    if len(own) > 1:
        raise UsageError(f"{name} could mean {' or '.join(sorted(record.id for record in own))}.", "Add the tag.")
    repos = _repos(wanted, known)
    snapshots = [snapshot for repo in repos for snapshot in hub_cache.snapshots(repo, wanted.revision)]
    files = unused_files(snapshots, wanted.tag, leaving=own)
    if wanted.tag is None or not matches:
        files += [partial for repo in repos for partial in hub_cache.partial_files(repo)]
    # A folder without a record is what a killed quantizing leaves.
    ids = [record.id for record in own] or [
        str(Name(base, wanted.tag, wanted.revision)) for base in repos or [wanted.base]
    ]
    folders = [place for place in map(record_folder, ids) if place.exists() and (own or not (place / RECORD).exists())]
    if not files and not folders:
        raise _not_ours(wanted, matches)
    size = _size([*files, *(place / inner for place in folders for inner in files_under(place))])
    model_id = (own or matches)[0].id if matches else str(wanted)
    return Removal(model_id, size, folders, files, _kept_files_note(wanted, own, files, snapshots))


def remove(removal: Removal) -> None:
    try:
        for place in removal.folders:
            delete_tree(place)
        hub_cache.delete(removal.files)
    except OSError as error:
        raise StorageError(
            f"Cannot delete {error.filename}: {error.strerror}.",
            "If a program has it open, run `localchat stop` first.",
        ) from None


def unused_files(snapshots: Iterable[Path], tag: str | None, leaving: Iterable[Record] = ()) -> list[Path]:
    """What localchat fetched of one variant, or of all, and no model but those `leaving` still uses."""
    gone = {record.id for record in leaving}
    used = {Path(record.path) for record in read_records() if record.id not in gone}
    links: dict[Path, list[Path]] = {}
    for snapshot in snapshots:
        names = files_under(snapshot)
        # The tag that a file got depends on its neighbours on the hub, which are not here.
        projectors = {snapshot / name for name in names if is_projector(snapshot / name)}
        models = [first for first in first_parts(names) if snapshot / first not in projectors]
        variants = [(possible_tags(first), snapshot / first, split_parts(first)) for first in models]
        variants.append((["full"], snapshot, [name for name in names if not name.lower().endswith(".gguf")]))
        going = {path: parts for tags, path, parts in variants if tag in (None, *tags) and path not in used}
        files = links.setdefault(snapshot.parent, [])
        files += [snapshot / part for parts in going.values() for part in parts]
        if tag is None or going.keys() - {snapshot}:
            files += sorted(projectors - {projector_of(snapshot / m) for m in models if snapshot / m not in going})
    return [path for of_one_repo in links.values() for path in hub_cache.fetched_contents(of_one_repo)]


def _by_tag(link: Name, known: list[Record]) -> Name:
    """A link to a file means the one variant that has that file."""
    if not (own := [record for record in known if record.is_own]):
        raise _not_ours(link, known)
    return parse(own[0].id)


def _repos(name: Name, known: list[Record]) -> list[str]:
    if name.is_path:
        return []
    entry = None if "/" in name.base else catalog.lookup(name.base)
    bases = [name.base, *(entry.repos if entry else ()), *(parse(record.id).base for record in known)]
    wanted = {base.casefold() for base in bases if is_hub_id(base)}
    return [repo for repo in hub_cache.cached_repos() if repo.casefold() in wanted]


def _kept_files_note(name: Name, own: list[Record], files: list[Path], snapshots: list[Path]) -> str:
    weights = [file for file in files if file.suffix.lower() in (".gguf", ".safetensors") and not is_projector(file)]
    if own and own[0].source == "downloaded" and not weights:
        return "Its files stay in the Hugging Face cache, since another program or model uses them."
    if own and name.tag not in (None, "full") and (size := _size(unused_files(snapshots, "full"))):
        base = split_tag(own[0].id)[0]
        return f"Its full-size download stays: `localchat rm {base}:full` frees {human_size(size)} more."
    return ""


def _not_ours(name: Name, matches: list[Record]) -> ModelError | ModelNotFoundError:
    if matches:
        hint = _HOW_TO_DELETE[matches[0].source]
        return ModelError(f"localchat did not fetch {matches[0].id}, so it leaves it alone.", hint)
    if name.is_path and Path(name.base).exists() and name.tag in (None, "full"):
        return ModelError(f"localchat did not make {name.base}, so it leaves it alone.", "Delete it as any other file.")
    return ModelNotFoundError(f"{name} is not installed.", "`localchat list` shows the installed models.")


def _size(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file() and not path.is_symlink())
