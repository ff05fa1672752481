"""A Word file's text, with its headings, lists, tables and notes, and with tracked changes accepted."""

import io
import re
import zipfile
import zlib
from xml.parsers import expat

from localchat.documents.errors import UnreadableError, too_large
from localchat.messages import MAX_INPUT_BYTES

_PARTS = ("document", "footnotes", "endnotes", "header", "footer")  # in the order that they are read
_PART = re.compile(rf"word/({'|'.join(_PARTS)})\d*\.xml")
# Deleted and moved text, a second copy of a text box, former formats, tab stops.
_SKIPPED = {"del", "moveFrom", "Fallback", "pPrChange", "tabs"}
_CHARACTERS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}


def docx_text(data: bytes) -> str:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            texts = [_PartReader().read(archive, part) for part in _text_parts(archive)]
    except (zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, ValueError, LookupError, RuntimeError):
        raise _damaged() from None
    if not any(texts):
        raise UnreadableError("this Word file has no text", "If it holds scanned pages, run them through OCR first.")
    return "\n\n".join(dict.fromkeys(filter(None, texts)))


def _damaged(*_: object) -> UnreadableError:
    return UnreadableError("it is a damaged Word file or zip archive", "Save or download it again.")


def _text_parts(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    found = [(match[1], part) for part in archive.infolist() if (match := _PART.fullmatch(part.filename))]
    parts = [part for kind in _PARTS for name, part in found if name == kind]
    if not any(name == "document" for name, _ in found):
        raise UnreadableError(
            "it is a zip archive, or an office file other than .docx", "Unpack it, or export it as PDF, CSV or text."
        )
    # zipfile stops at the stated size, but only for these two methods, which are all that Word uses.
    if any(part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for part in parts):
        raise _damaged()
    if sum(part.file_size for part in parts) > MAX_INPUT_BYTES:
        raise too_large("unpacked, it is")
    return parts


class _PartReader:
    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._prefix = ""  # written before the paragraph's first text, if it has any
        self._in_text = False
        self._skipping = 0
        self._cells = 0

    def read(self, archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> str:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._text
        parser.StartDoctypeDeclHandler = self._doctype
        with archive.open(part) as file:
            parser.Parse(file.read(part.file_size), True)
        return re.sub(r"\n{3,}", "\n\n", "".join(self._pieces)).strip()

    def _doctype(self, *_: object) -> None:
        raise _damaged()  # Word writes none, and its entities could expand without bound

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        tag = name.rpartition(":")[2]
        if self._skipping or tag in _SKIPPED:
            self._skipping += 1
        elif tag == "t":
            self._in_text = True
        elif tag in _CHARACTERS:
            self._pieces.append(_CHARACTERS[tag])
        elif tag == "pStyle" and (heading := re.fullmatch(r"(?i)heading([1-6])", attributes.get("w:val", ""))):
            self._prefix = "#" * int(heading[1]) + " "
        elif tag == "numPr" or (tag == "pStyle" and attributes.get("w:val", "").startswith(("ListB", "ListN"))):
            self._prefix = self._prefix or "- "
        elif tag in ("footnoteReference", "endnoteReference"):
            self._pieces.append(f"[{tag.removesuffix('Reference')} {attributes.get('w:id', '')}]")
        elif tag in ("footnote", "endnote"):
            self._prefix = f"[{tag} {attributes.get('w:id', '')}] "
        elif tag == "tc":
            self._cells += 1
            self._pieces.append("| ")

    def _end(self, name: str) -> None:
        tag = name.rpartition(":")[2]
        self._in_text = False
        if self._skipping:
            self._skipping -= 1
        elif tag == "p":
            self._pieces.append(" " if self._cells else "\n\n")
            self._prefix = ""
        elif tag == "tc":
            self._cells -= 1
        elif tag in ("tr", "tbl") and not self._cells:
            self._pieces.append("|\n" if tag == "tr" else "\n")

    def _text(self, text: str) -> None:
        if self._in_text:
            self._pieces.append(self._prefix + text)
            self._prefix = ""
