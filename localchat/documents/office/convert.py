"""An office file's text."""

import re
import zipfile
import zlib

import anydoc
from lxml import etree

from localchat.documents.errors import UnreadableError
from localchat.documents.formats import Parsed
from localchat.documents.office.excel import cell_notes, prepare_excel
from localchat.documents.office.package import OfficePackage
from localchat.documents.office.powerpoint import prepare_powerpoint
from localchat.documents.office.render import OfficeRenderer
from localchat.documents.office.word import prepare_word
from localchat.documents.office.word_numbering import with_labels

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, etree.XMLSyntaxError, anydoc.ConvertError)
_MARKS = re.compile(r"^\[(?:Slide \d+|Sheet: .*)\]$", re.MULTILINE)


def parse_office(data: bytes) -> Parsed:
    kind = "office file or zip archive"
    try:
        package = OfficePackage(data)
        for pattern, kind, convert in _KINDS:  # noqa: B007 (the errors name it)
            if mains := package.names(pattern):
                text, notes = convert(package, mains[0])
                break
        else:
            raise UnreadableError(
                "it is a zip archive, or an office file other than .docx, .xlsx or .pptx",
                "Unpack it, or save it as one of those or as PDF.",
            )
    except anydoc.ResourceLimitError:
        raise UnreadableError(f"this {kind} is too large or too deeply nested", "Use a part of it.") from None
    except _DAMAGE:
        raise UnreadableError(f"it is a damaged {kind}", "Save or download it again.") from None
    if not _MARKS.sub("", text).strip():
        raise UnreadableError(f"this {kind} has no text", "If it holds scanned pages, run them through OCR first.")
    return text, notes


def _word(package: OfficePackage, main: str) -> Parsed:
    prepare_word(package, main)
    return with_labels(OfficeRenderer(anydoc.to_document(package.packed(), "docx")).text()), []


def _powerpoint(package: OfficePackage, main: str) -> Parsed:
    prepare_powerpoint(package, main)
    text = OfficeRenderer(anydoc.to_document(package.packed(), "pptx"), quote_label="Notes:").text()
    return re.sub(r"(?m)^(\[Slide \d+\])\n(?=\n(?!\[Slide))", r"\1", text), []


def _excel(package: OfficePackage, main: str) -> Parsed:
    notes = prepare_excel(package, main)
    comments = cell_notes(package, main)
    document = anydoc.to_document(package.packed(), "xlsx")
    renderer = OfficeRenderer(document)
    sheets: dict[str, list[str]] = {name: [] for name in comments}
    name = next(iter(sheets), "")  # a lone sheet gets no heading
    for block in document.blocks:
        if block.kind == "heading":
            name = renderer.inlines(block.content)
        else:
            sheets.setdefault(name, []).append(renderer.blocks([block]))
    parts = ("\n".join([f"[Sheet: {name}]", *lines, *comments.get(name, ())]) for name, lines in sheets.items())
    return "\n\n".join(parts), notes


_KINDS = (
    (r"word/document\d*\.xml", "Word file", _word),
    (r"xl/workbook\.xml", "workbook", _excel),
    (r"ppt/presentation\.xml", "presentation", _powerpoint),
)
