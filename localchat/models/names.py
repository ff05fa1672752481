"""How users write a model: BASE[@REVISION][:TAG], where the base is a name, a Hugging Face id or a path."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Literal

from msgspec import Struct

from localchat.backends.signature import GGUF_PART, split_parts
from localchat.errors import UsageError

TORCH_QUANTS = ("full", "int8", "int4")
MAX_NAME_CHARS = 4096

_TAGGED = re.compile(r"(.+):([\w.-]+)", re.ASCII | re.DOTALL)
_HUB_LINK = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/([^/]+/[^/?#]+)(?:/tree/([^?#]+))?/?")
_HUB_ID = re.compile(r"(?!.*(?:--|\.\.))\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_PLAINLY_A_PATH = re.compile(r"[/\\.~].*|[a-z]:[/\\].*|.*\.(?:gguf|safetensors)", re.IGNORECASE | re.DOTALL)
_GGUF_QUANT = re.compile(
    r"(?<![a-z0-9])(?:ud-)?(?:[it]?q\d(?:_[a-z0-9]{1,3})+|b?f16|fp16|f32|mxfp4(?:_moe)?)(?![a-z0-9])"
)


class Name(Struct, frozen=True):
    base: str  # absolute, if a path
    tag: str | None = None
    revision: str | None = None
    is_path: bool = False

    @property
    def untagged(self) -> str:
        return f"{self.base}@{self.revision}" if self.revision else self.base

    def __str__(self) -> str:
        return f"{self.untagged}:{self.tag}" if self.tag else self.untagged


def parse(text: str) -> Name:
    text = text.strip()
    if not text or len(text) > MAX_NAME_CHARS or "\0" in text:
        raise UsageError(
            "That is not a model's name.", "Give a name from `localchat list`, a Hugging Face id or a path."
        )
    base, tag = (text, None) if os.path.lexists(text) and _is_path(text) else split_tag(text)
    if link := _HUB_LINK.fullmatch(base):
        base = f"{link[1]}@{link[2]}" if link[2] else link[1]
    elif _is_path(base):
        # Not resolve(): a file in the Hugging Face cache is a link, and only the link has a useful name.
        return Name(os.path.abspath(os.path.expanduser(base)), tag, is_path=True)  # noqa: PTH100, PTH111
    base, _, revision = base.partition("@")
    return Name(base, tag, None if revision in ("", "main") else revision)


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
    return _HUB_ID.fullmatch(base) is not None


def backend_for(quant: str) -> Literal["torch", "gguf"]:
    return "torch" if quant in TORCH_QUANTS else "gguf"


def gguf_by_tag(file_names: Iterable[str]) -> dict[str, str]:
    """The models among a repo's files, each as its first part. Where two claim a tag, the shorter name has it."""
    firsts = {split_parts(name)[0] for name in file_names if name.lower().endswith(".gguf")}
    found: dict[str, str] = {}
    for name in sorted(firsts, key=lambda name: (len(_stem(name)), name)):
        stem = _stem(name)
        is_calibration = stem.startswith("imatrix") or (stem.endswith("imatrix") and not quant_in(stem))
        if is_calibration or "mmproj" in stem or stem.startswith(("mtp-", "._")):  # macOS puts "._" on FAT disks
            continue
        whole = re.sub(r"[^a-z0-9_.-]", "-", stem)
        tag = quant_in(stem) or whole
        found.setdefault(whole if tag in found else tag, name)
    return found


def quant_in(file_name: str) -> str | None:
    """The llama.cpp type that a file's name claims."""
    claims: list[str] = _GGUF_QUANT.findall(file_name.lower())
    return claims[-1].replace("fp16", "f16") if claims else None


def _stem(file_name: str) -> str:
    name = PurePosixPath(file_name).name.lower()
    part = GGUF_PART.fullmatch(name)
    return part[1] if part else name.removesuffix(".gguf")
