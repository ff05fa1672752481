"""Ollama's names, FAMILY:SIZE-VARIANT-QUANT, and how to tell that one means the same model as a repo's name."""

import re
from typing import NamedTuple

from localchat.models import catalog
from localchat.models.names import GGUF_QUANT, TORCH_QUANTS, Name, quant_in

_NAME = re.compile(r"(?:ollama/)?([a-z0-9][\w.-]*(?::[\w.-]+){0,2})", re.ASCII)
_SIZE = re.compile(r"(?:\d+x|e)?\d+(?:\.\d+)?[bm]")
_TUNED = {"instruct", "it", "chat"}
# Words that do not make it another model. "a3b" is the active size of a mixture of experts.
_INCIDENTAL = re.compile(rf"{'|'.join([*_TUNED, *TORCH_QUANTS])}|latest|gguf|qat|mtp|hf|meta|a\d+(?:\.\d+)?b|")
_OWNER = re.compile(r"^[a-z-]+_(?=[a-z])")  # as in bartowski/Qwen_Qwen3.5-4B-GGUF


class ModelIdentity(NamedTuple):
    """What is left of a name without its spelling and its quant."""

    family: str
    size: str
    variant: str
    is_tuned: bool

    def covers(self, other: "ModelIdentity") -> bool:
        """Many chat models do not say that they are tuned, so only a name that says so insists on it."""
        return self[:3] == other[:3] and other.is_tuned >= self.is_tuned


class OllamaName(NamedTuple):
    identity: ModelIdentity
    quant: str | None
    entry: catalog.CatalogEntry | None

    @property
    def search_words(self) -> str:
        """Repos put a hyphen where Ollama has none: Llama-3.2-3B."""
        return " ".join([*re.findall(r"[a-z]+|[\d.]+", self.identity.family), self.identity.size]).strip()


def read_name(name: Name) -> OllamaName | None:
    """None for what cannot be one of Ollama's."""
    if name.is_path or name.revision or catalog.lookup(name.base) or not (text := _NAME.fullmatch(str(name).lower())):
        return None
    if not (wanted := _identify(text[1])).family:
        return None
    quant = name.tag if name.tag in TORCH_QUANTS else quant_in(name.tag or "")
    for entry in catalog.entries():
        if any(wanted[:3] == identify_repo(known)[:3] for known in (entry.repo, *entry.ollama)):
            return OllamaName(identify_repo(entry.repo), quant, entry)
    return OllamaName(wanted, quant, None)


def identify_repo(repo: str) -> ModelIdentity:
    return _identify(_OWNER.sub("", re.split(r"[/\\]", repo.lower().removesuffix(".gguf"))[-1]))


def _identify(text: str) -> ModelIdentity:
    words = [word.strip(".") for word in re.split("[-_:]", GGUF_QUANT.sub("", text))]
    telling = [word.removesuffix(".0") for word in words if not _INCIDENTAL.fullmatch(word)]
    at = next((at for at, word in enumerate(telling) if _SIZE.fullmatch(word)), len(telling))
    family, size, variant = telling[:at], telling[at : at + 1], telling[at + 1 :]
    return ModelIdentity("".join(family), "".join(size), "-".join(variant), not _TUNED.isdisjoint(words))
