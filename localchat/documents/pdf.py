"""A PDF's text, under page numbers."""

import re
import threading
import zlib
from contextlib import closing, suppress

import pypdfium2 as pdfium

from localchat.documents.errors import UnreadableError, too_large
from localchat.messages import MAX_INPUT_BYTES
from localchat.text import plural

_PDFIUM = threading.Lock()  # it is not thread-safe, even across documents
_LOCKED = (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)
_NAMED_PAGES = 10
_CHUNK = 2**14


def pdf_text(data: bytes) -> tuple[str, list[str]]:
    """The text, and notes on what could not be read."""
    _check_streams(data)
    try:
        with _PDFIUM, closing(pdfium.PdfDocument(data)) as pdf:
            pages = _pages(pdf)
    except pdfium.PdfiumError as error:
        if error.err_code in _LOCKED:
            raise UnreadableError("this PDF is locked with a password", "Save a copy without one.") from None
        raise UnreadableError("this PDF is damaged", "Export or download it again.") from None
    blank = [str(number) for number, text in enumerate(pages, 1) if not text]
    if len(blank) == len(pages):
        raise UnreadableError("this PDF has no text, so it is probably scanned", "Run it through OCR first.")
    numbers = ", ".join(blank[:_NAMED_PAGES]) + (", ..." if len(blank) > _NAMED_PAGES else "")
    notes = [f"no text on {plural(len(blank), 'page')}, blank or scanned: {numbers}"] if blank else []
    return "\n\n".join(f"[Page {number}]\n{text}" for number, text in enumerate(pages, 1) if text), notes


def _pages(pdf: pdfium.PdfDocument) -> list[str]:
    pages, size = [], 0
    for page in pdf:
        with closing(page), closing(page.get_textpage()) as layer:
            text = layer.get_text_range()
        # PDFium marks a hyphen that broke a word at a line's end with one of the last two.
        pages.append(re.sub("[\r\0\ufffe\x02]", "", text).strip())
        if (size := size + len(text)) > MAX_INPUT_BYTES:
            raise too_large("its text is")
    return pages


def _check_streams(data: bytes) -> None:
    """PDFium would unpack a small file's streams to gigabytes. It leaves images packed."""
    for found in re.finditer(rb"stream(?<!endstream)\r?\n", data):
        if b"/Image" in data[max(0, found.start() - 400) : found.start()].rpartition(b" obj")[2]:
            continue
        inflater, size = zlib.decompressobj(), 0
        with suppress(zlib.error):
            for start in range(found.end(), len(data), _CHUNK):
                if (size := size + len(inflater.decompress(data[start : start + _CHUNK]))) > MAX_INPUT_BYTES:
                    raise too_large("unpacked, it is")
                if inflater.eof:
                    break
