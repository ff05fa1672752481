"""What a pasted link to Hugging Face or to Ollama's library points at. Nothing here opens it."""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote

from localchat.errors import ModelError

_HUB_HOSTS = r"(?:www\.)?(?:huggingface|hf)\.co"
_OLLAMA = re.compile(r"(?:https?://)?(?:www\.|registry\.)?ollama\.(?:com|ai)(?:/|$)", re.IGNORECASE)
_OLLAMA_MODEL = re.compile(
    r"(?!(?:library|search|blog|download)/?$|blog/)(?:library/)?((?:[\w.-]+/)??[\w.-]+(?::[\w.-]+)?)"
    r"(?:/tags|/blobs/\w+)?/?",
    re.IGNORECASE | re.ASCII,
)
_ANY_SITE = re.compile(
    r"[a-z][a-z0-9+]+://(?:[^/]*@)?([^/?#]*)|(\w[\w.-]*\.(?:com|org|net|io|ai|co|cn|dev))/[^/]+/.", re.IGNORECASE
)
# The first parts of the hub's addresses that are not an owner's name.
_HUB_SECTIONS = ("datasets", "spaces", "collections", "buckets", "papers", "blog", "docs", "posts", "models", "api")
_VIEWS = ("tree", "blob", "resolve", "raw", "blame", "commit", "commits")
_REVISION = re.compile(r"(refs/(?:pr|heads|tags|convert)/[^/]+|[^/]*)/?(.*)", re.DOTALL)
_GIVE_A_MODEL = "Give the link of a model's page on huggingface.co, or find one with `localchat search`."


class HubLink(NamedTuple):
    repo: str
    revision: str
    path: str  # in the repo
    is_folder: bool


def hub_link(text: str) -> HubLink | None:
    """None unless it is a link to Hugging Face, or to the mirror that is in use."""
    mirror = os.environ.get("HF_ENDPOINT", "").rstrip("/")
    starts = rf"(?:https?://)?{_HUB_HOSTS}(?:/|$)|hf://(?:models/)?" + (f"|{re.escape(mirror)}/" if mirror else "")
    if not (start := re.match(starts, text, re.IGNORECASE)):
        return None
    address, _, query = text[start.end() :].partition("#")[0].partition("?")
    owner, name, view, rest = [*address.strip("/").split("/", 3), "", "", ""][:4]
    if owner.lower() in _HUB_SECTIONS or not name:
        page = f"one of Hugging Face's {owner.lower()}" if owner.lower() in _HUB_SECTIONS[:4] else "some other page"
        raise ModelError(f"That link is not to a model, but to {page}.", _GIVE_A_MODEL)
    name, _, revision = name.partition("@")
    path = f"{view}/{rest}".strip("/")
    if view.lower() in _VIEWS and (parts := _REVISION.fullmatch(rest)):
        revision, path = parts[1], parts[2]
    if shown := re.search(r"(?:^|&)show_file_info=([^&]+)", query, re.IGNORECASE):
        view, path = "blob", shown[1]
    revision = "main" if revision.lower() == "main" else unquote(revision)
    return HubLink(unquote(f"{owner}/{name}").removesuffix(".git"), revision, unquote(path), view.lower() == "tree")


def ollama_link(text: str) -> str | None:
    """The name that a page of Ollama's library is about."""
    if not (start := _OLLAMA.match(text)):
        return None
    if not (model := _OLLAMA_MODEL.fullmatch(re.split("[?#]", unquote(text[start.end() :]))[0])):
        raise ModelError("That link is not to one of Ollama's models.", _GIVE_A_MODEL)
    return model[1] if ":" in model[1] else f"{model[1]}:latest"


def refuse_other_site(text: str) -> None:
    """Names only the host, since a link can hold a password or a token."""
    if site := _ANY_SITE.match(text):
        raise ModelError(
            f"That is a link to {site[1] or site[2] or 'a file'}, and localchat downloads only from Hugging Face.",
            "Find the model there with `localchat search`, or download its files yourself and give their path.",
        )
