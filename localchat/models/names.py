"""How users write a model: BASE[@REVISION][:TAG], where the base is a name, a Hugging Face id, a link or a path."""

import os
import re
from collections.abc import Container
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from msgspec import Struct, structs

from localchat.errors import UsageError
from localchat.models.links import HubLink, hub_link, ollama_link, refuse_other_site

TORCH_QUANTS = ("full", "int8", "int4")
MAX_NAME_CHARS = 4096
OLLAMA = "ollama/"  # starts the ids of Ollama's models, which are no repos

_TAGGED = re.compile(r"(.+):([\w.-]+)", re.ASCII | re.DOTALL)
_HUB_ID = re.compile(r"(?!.*(?:--|\.\.))\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_PLAINLY_A_PATH = re.compile(r"[/\\.~].*|[a-z]:[/\\].*|.*\.(?:gguf|safetensors)", re.IGNORECASE | re.DOTALL)
GGUF_QUANT = re.compile(
    r"(?<![a-z0-9])(?:ud-)?(?:[it]?q\d(?:_[a-z0-9]{1,3})+|b?f16|fp16|f32|mxfp4(?:_moe)?)(?![a-z0-9])"
)


class Name(Struct, frozen=True):
    base: str  # absolute, if a path
    tag: str | None = None
    revision: str | None = None
    is_path: bool = False
    file: str | None = None  # the one GGUF file of the repo that is meant, unless there is a tag

    @property
    def untagged(self) -> str:
        return f"{self.base}@{self.revision}" if self.revision else self.base

    def __str__(self) -> str:
        if self.file and not self.tag:
            return f"hf.co/{self.base}/blob/{quote(self.revision or 'main', safe='')}/{quote(self.file)}"
        return f"{self.untagged}:{self.tag}" if self.tag else self.untagged


def parse(text: str) -> Name:
    text = _checked(text)
    base, tag = (text, None) if os.path.lexists(text) and _is_path(text) else split_tag(text)
    if link := _from_link(text):
        return link
    if not os.path.lexists(base):
        refuse_other_site(text)
    if _is_path(base):
        # Not resolve(): a file in the Hugging Face cache is a link, and only the link has a useful name.
        return Name(os.path.abspath(os.path.expanduser(base)), tag, is_path=True)  # noqa: PTH100, PTH111
    return _from_words(text)


def parse_without_disk(text: str) -> Name:
    """For a name from another program. It is never a path, and nothing is looked up."""
    text = _checked(text)
    if link := _from_link(text):
        return link
    refuse_other_site(text)
    return _from_words(text)


def _checked(text: str) -> str:
    text = text.strip()
    if not text or len(text) > MAX_NAME_CHARS or "\0" in text:
        raise UsageError(
            "That is not a model's name.", "Give a name from `localchat list`, a Hugging Face id or a path."
        )
    return text


def _from_words(text: str) -> Name:
    untagged, tag = split_tag(text)
    base, _, revision = untagged.partition("@")
    name = Name(base, tag, None if revision in ("", "main") else revision)
    if tag and tag.endswith(".gguf") and is_hub_id(base):  # Ollama takes a file's name for a tag
        return structs.replace(name, tag=None, file=text[-len(tag) :])
    return name


def _from_link(text: str) -> Name | None:
    if model := ollama_link(text):
        return Name(*split_tag(OLLAMA + model))
    address, tag = split_tag(text)
    if re.search("[?#]", address) and not is_quant(tag):  # the colon belongs to the query
        address, tag = text, None
    if (link := hub_link(address)) is None:
        return None
    name = _from_hub_link(link)
    return _from_words(name.untagged + text[len(address) :]) if tag else name


def _from_hub_link(link: HubLink) -> Name:
    revision, tag = link.revision, None
    if link.is_folder:
        tag = quant_in(link.path)
        if link.path and not tag and not re.fullmatch("main|[0-9a-f]{40}", revision):
            revision = f"{revision}/{link.path}"  # a branch with a slash in its name
    elif link.path.lower().endswith(".safetensors"):
        tag = "full"
    file = link.path if link.path.lower().endswith(".gguf") else None
    return Name(link.repo, None if file else tag, None if revision in ("", "main") else revision, file=file)


def split_tag(text: str) -> tuple[str, str | None]:
    tagged = _TAGGED.fullmatch(text)
    return (tagged[1], tagged[2].lower()) if tagged else (text, None)


def _is_path(text: str) -> bool:
    """A folder that merely shares a model's name does not hide that model."""
    if _PLAINLY_A_PATH.fullmatch(text):
        return True
    path = Path(text)
    try:
        if path.is_dir():
            return "/" in text or (path / "config.json").exists() or any(path.glob("*.gguf"))
        return path.exists()
    except OSError:
        return False


def is_hub_id(base: str) -> bool:
    return _HUB_ID.fullmatch(base) is not None and not base.startswith(OLLAMA)


def is_quant(tag: str | None) -> bool:
    return tag in TORCH_QUANTS or GGUF_QUANT.fullmatch(tag or "") is not None


def tag_among(tag: str | None, tags: Container[str | None]) -> str | None:
    """Unsloth's UD-Q4_K_XL is also asked for as Q4_K_XL, which llama.cpp accepts."""
    return f"ud-{tag}" if tag not in tags and f"ud-{tag}" in tags else tag


def backend_for(quant: str) -> Literal["torch", "gguf"]:
    return "torch" if quant in TORCH_QUANTS else "gguf"


def quant_in(file_name: str) -> str | None:
    """The llama.cpp type that a file's name claims."""
    claims: list[str] = GGUF_QUANT.findall(file_name.lower())
    return claims[-1].replace("fp16", "f16") if claims else None
