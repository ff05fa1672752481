"""Models that other programs keep on this machine. They are used in place, and never changed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from localchat.errors import ModelError
from localchat.models import hub_cache
from localchat.models.files import children, files_under, is_inside, read_json
from localchat.models.gguf_files import gguf_in_folder
from localchat.models.records import Record

_OLLAMA_SERVICE = Path("/usr/share/ollama/.ollama/models")


class _OllamaLayer(Struct, rename="camel"):
    media_type: str
    digest: str


class _OllamaManifest(Struct):
    layers: list[_OllamaLayer]


def external_records() -> Iterator[Record]:
    """Candidates, by their files' names alone. An id can come more than once, best first."""
    for repo in hub_cache.cached_repos():
        yield from in_hub_cache(repo)
    yield from _in_lm_studio()
    yield from _in_ollama()


def in_hub_cache(repo: str, revision: str | None = None) -> Iterator[Record]:
    base = f"{repo}@{revision}" if revision else repo
    for snapshot in hub_cache.snapshots(repo, revision):
        names = files_under(snapshot)
        variants = gguf_in_folder(snapshot, names)
        if any(name.endswith(".safetensors") for name in names):
            variants["full"] = ""
        for tag, name in variants.items():
            yield Record(f"{base}:{tag}", str(snapshot / name), "Hugging Face cache", snapshot.name)


def repo_folder_of(path: Path) -> Path | None:
    """The copy of a repo that a file is in, in the Hugging Face cache or in LM Studio's folders."""
    roots = _lm_studio_roots()
    return hub_cache.snapshot_of(path) or next((place for place in path.parents if place.parent.parent in roots), None)


def ollama_projectors(blob: Path) -> list[Path]:
    """The projector layers of those of Ollama's models whose weights are `blob`."""
    if blob.parent.name != "blobs":
        return []
    top = blob.parent.with_name("manifests")
    manifests = [top / name for name in sorted(files_under(top)) if _ollama_blob(top / name, "model") == blob.name]
    return [blob.parent / name for manifest in manifests if (name := _ollama_blob(manifest, "projector"))]


def _lm_studio_roots() -> list[Path]:
    home = Path.home()
    roots = [home / ".lmstudio" / "models", home / ".cache" / "lm-studio" / "models"]
    with suppress(ModelError):
        if isinstance(chosen := read_json(home / ".lmstudio" / "settings.json").get("downloadsFolder"), str):
            roots.insert(0, home / chosen)
    return list(dict.fromkeys(roots))


def _in_lm_studio() -> Iterator[Record]:
    for repo in (repo for root in _lm_studio_roots() for owner in children(root) for repo in children(owner)):
        for tag, name in gguf_in_folder(repo, files_under(repo)).items():
            yield Record(f"{repo.parent.name}/{repo.name}:{tag}", str(repo / name), "LM Studio")


def _in_ollama() -> Iterator[Record]:
    chosen = os.environ.get("OLLAMA_MODELS")
    for root in [Path(chosen).absolute()] if chosen else [Path.home() / ".ollama" / "models", _OLLAMA_SERVICE]:
        for name in sorted(files_under(root / "manifests")):
            if name.count("/") == 3 and (blob := _ollama_blob(root / "manifests" / name, "model")):
                _registry, owner, model, tag = name.split("/")
                prefix = "ollama" if owner == "library" else f"ollama/{owner}"
                yield Record(f"{prefix}/{model}:{tag.lower()}", str(root / "blobs" / blob), "Ollama")


def _ollama_blob(manifest: Path, kind: str) -> str | None:
    try:
        layers = msgspec.convert(read_json(manifest), _OllamaManifest).layers
    except (ModelError, msgspec.ValidationError):
        return None
    blobs = (layer.digest.replace(":", "-") for layer in layers if layer.media_type.endswith(f".image.{kind}"))
    return next(filter(is_inside, blobs), None)
