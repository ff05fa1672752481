"""One message of another app's chat, as its reader fills it in.

Tool calls and their results become text in the reply. Saved as calls, they would offer the user's model tools that it
does not have, in roles that many chat templates refuse.
"""

import json
from collections import Counter
from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct, field

from localchat.chats.importing.fields import as_object, as_text, first_text
from localchat.chats.records import Status
from localchat.documents.read import Document
from localchat.errors import InputError
from localchat.messages import Image
from localchat.text import fenced, well_formed
from localchat.wire.images import is_data_url, read_data_url

# What these tools do is part of the answer. The apps fold the others away, so those go with the reasoning.
_CODE_TOOLS = ("python", "python_user_visible", "repl", "code_interpreter", "execute_code")
_WRITING_TOOLS = ("artifacts", "canmore", "create_file", "str_replace")


class Node(Struct):
    key: str
    parent: str  # "" for a first message
    role: Literal["system", "user", "assistant"] = "assistant"
    created: float | None = None
    ends_reply: bool = True  # if not, the reply goes on in the node's children
    texts: list[str] = []
    reasoning: list[str] = []
    documents: list[Document] = []
    images: list[Image] = []  # only of a question
    status: Status = "done"
    error: str = ""
    left_out: Counter[str] = field(default_factory=Counter)

    def set_role(self, given: str) -> None:
        name = given.strip().lower()
        if name in ("user", "human"):
            self.role = "user"
        elif name in ("system", "developer"):
            self.role = "system"
        elif name not in ("assistant", "tool"):  # its text is kept, as a reply
            self.mark("unknown role", given)

    def mark(self, noun: str, name: str = "") -> None:
        """Stands in for what cannot be carried over."""
        self.texts.append(left_out_mark(noun, name))
        self.left_out[noun] += 1

    def add_image(self, url: str, name: str = "") -> None:
        if not self.keeps_image(url, name):
            self.mark("image", name)

    def keeps_image(self, url: str, name: str = "") -> bool:
        """It does if this is a question, and the URL is a `data:` one that can be read."""
        if self.role == "user" and is_data_url(url):
            with suppress(InputError):
                self.images.append(read_data_url(url, name))
                return True
        return False

    def add_file(self, name: str, text: str) -> None:
        if text.strip():
            self.documents.append(Document(name or "pasted text", text))
        else:
            self.mark("file", name)

    def add_sources(self, sources: list[str]) -> None:
        if lines := [f"- {source}" for source in dict.fromkeys(sources) if source]:
            self.texts.append("\n".join(["Sources:", *lines]))

    def add_call(self, tool: str, arguments: Any, language: str = "") -> None:
        if not _is_among(tool, _CODE_TOOLS + _WRITING_TOOLS):
            self.reasoning.append(_block(f"Tool call ({tool}):", _printed(arguments)))
            return
        fields = as_object(parsed(arguments))
        if written := first_text(fields, "content", "file_text", "code"):
            title = first_text(fields, "title", "name", "path", "id") or tool
            self.texts.append(_block(f"{title}:", written, first_text(fields, "language") or language))
        else:
            self.texts.append(_block(f"Tool call ({tool}):", _printed(arguments), language))

    def add_result(self, tool: str, result: Any) -> None:
        if (text := _printed(result)).strip():
            place = self.texts if _is_among(tool, _CODE_TOOLS) else self.reasoning
            place.append(_block(f"Tool result ({tool or 'tool'}):", text))


def left_out_mark(noun: str, name: str = "") -> str:
    return f"[{noun} left out: {name}]" if name else f"[{noun} left out]"


def parsed(value: Any) -> Any:
    """The value that a string spells in JSON, or else the value as it is."""
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value)
    return value


def _block(heading: str, text: str, language: str = "") -> str:
    return f"{heading}\n{fenced(text, language)}" if text.strip() else heading.removesuffix(":")


def _is_among(tool: str, tools: tuple[str, ...]) -> bool:
    return tool.partition(".")[0] in tools


def _printed(value: Any) -> str:
    if value and isinstance(value, dict | list):
        return well_formed(json.dumps(value, ensure_ascii=False))
    return as_text(value)
