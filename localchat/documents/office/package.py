"""The XML parts of an office file, open to changes."""

import io
import posixpath
import re
import zipfile
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

from lxml import etree

from localchat.documents import notation
from localchat.documents.errors import too_large
from localchat.messages import MAX_INPUT_BYTES

Element = Any  # lxml has no annotations
_PARSER = etree.XMLParser(resolve_entities=False)


class OfficePackage:
    def __init__(self, data: bytes) -> None:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith((".xml", ".rels", ".vml"))]
            if sum(member.file_size for member in members) > MAX_INPUT_BYTES:
                raise too_large("unpacked, it is")
            self.parts = {member.filename.replace("\\", "/"): archive.read(member) for member in members}

    def names(self, pattern: str) -> list[str]:
        return [name for name in self.parts if re.fullmatch(pattern, name)]

    def load(self, name: str) -> Element:
        root = etree.fromstring(self.parts[name], _PARSER)
        if root.getroottree().docinfo.doctype:
            raise ValueError("it has a DOCTYPE")  # Office writes none
        return root

    def save(self, name: str, root: Element) -> None:
        self.parts[name] = etree.tostring(root, encoding="utf-8")

    def links(self, name: str) -> dict[str, str]:
        """The parts that a part refers to, by the ids that it uses for them."""
        folder, file = posixpath.split(name)
        if (links := f"{folder}/_rels/{file}.rels") not in self.parts:
            return {}
        targets = {link.get("Id"): posixpath.join("/", folder, link.get("Target", "")) for link in self.load(links)}
        return {key: posixpath.normpath(target).lstrip("/") for key, target in targets.items()}

    def packed(self) -> bytes:
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for name, data in self.parts.items():
                archive.writestr(name, data)
        return file.getvalue()


def attribute(element: Element | None, name: str) -> str | None:
    """In any namespace, as Strict and Transitional files have different ones."""
    pairs = element.items() if element is not None else ()
    return next((value for key, value in pairs if key.rpartition("}")[2] == name), None)


def add_child(parent: Element, name: str, text: str | None = None) -> Element:
    """In its parent's namespace."""
    child = etree.SubElement(parent, etree.QName(etree.QName(parent).namespace, name))
    child.text = text
    return child


def write_scripts(texts: Iterable[Element], mark_of: Callable[[Element], str]) -> None:
    """Writes out the superscripts and subscripts of a paragraph's `t` elements. `mark_of` is given each one's run."""
    groups = [(mark, list(group)) for mark, group in groupby(texts, lambda text: mark_of(text.getparent()))]
    for index, (mark, group) in enumerate(groups):
        if mark:
            following = groups[index + 1][1][0].text or "" if index + 1 < len(groups) else ""
            whole = "".join(text.text or "" for text in group)
            for text in group:
                text.text = ""
            group[0].text = notation.script(mark, whole, following)
            group[0].set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
