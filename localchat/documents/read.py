"""A path or some bytes to a Document."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct, structs

from localchat.documents.decoding import decode
from localchat.documents.errors import UnreadableError, reading, too_large
from localchat.documents.formats import HTML, PDF, Parsed, is_image, parser_for
from localchat.documents.images import check_limits, decoded
from localchat.documents.paged import ParsedPdf, only_scanned
from localchat.errors import InputError
from localchat.messages import MAX_INPUT_BYTES, Image
from localchat.text import plural, well_formed

STDIN = "stdin"  # what a document with no name is called
_NAMED_SKIPS = 5


class Document(Struct, frozen=True):
    name: str  # "" for text that has none, such as stdin's
    text: str
    notes: tuple[str, ...] = ()  # what was left out, for the user to be told
    images: tuple[Image, ...] = ()  # placed in `text`. A picture has one, and no text
    scan: ParsedPdf | None = None  # if it has pages with no text, which `with_scanned_pages` can add


def read_path(path: str | Path, images: bool = False) -> Document:
    """A file, or every readable text file in a folder. Without `images`, a picture or a scanned PDF is refused."""
    name = well_formed(str(path))
    if not name or "\0" in name:
        raise InputError(f"{name!r} is not a path.", "Name a file or a folder.")
    with reading(name):
        path = Path(path if os.path.lexists(path) else os.path.expanduser(path))  # noqa: PTH111 (Path's raises)
        return _read_folder(path, name) if path.is_dir() else _parse(_file_bytes(path), name, images=images)


def read_file(path: Path, name: str = "", markup: bool = True) -> Document:
    """One file. Raises UnreadableError or OSError, for a caller that goes on to the next.

    Without `markup`, HTML is given as source.
    """
    return _parse(_file_bytes(path), name or well_formed(str(path)), markup)


def read_paths(paths: Iterable[str | Path]) -> list[Document]:
    """A question's attachments, which may be images. Stops as soon as they are too large together."""
    documents, size = [], 0
    for path in paths:
        documents.append(read_path(path, images=True))
        _check_total(size := size + _size([documents[-1].text]))
        if documents[-1].images:
            check_limits([image for document in documents for image in document.images])
    return documents


def read_stream(stream: BinaryIO, name: str = "", images: bool = False) -> Document:
    """Reads no further than the size limit."""
    return read_bytes(stream.read(MAX_INPUT_BYTES + 1), name, images)


def read_bytes(data: bytes, name: str = "", images: bool = False) -> Document:
    with reading(name or "the input"):
        return _parse(data, name, images=images)


def with_scanned_pages(document: Document) -> Document:
    """A PDF's pages that have no text become images. It is a step of its own, as only some models have use for them."""
    if document.scan is None:
        return document
    with reading(document.name or "the input"):
        parsed, images = document.scan.with_images(document.name or STDIN)
        return _document(document.name, parsed, images)


def compose(documents: Sequence[Document], question: str) -> str:
    """One message: the documents, then the question as a paragraph of its own."""
    parts = [_framed(document) for document in documents]
    _check_total(_size([*parts, question]))
    return "\n\n".join(part for part in (*parts, question) if part.strip())


def placed_images(documents: Sequence[Document], content: str) -> tuple[Image, ...]:
    """Their images, placed in the `content` that `compose` made of them."""
    images, start = [], 0
    for document in documents:
        part = _framed(document)
        # A picture goes on the blank line between its neighbours.
        offset = start + len(opening_tag(document.name)) if part else max(start - 1, 0)
        images += [structs.replace(image, at=min(offset + image.at, len(content))) for image in document.images]
        start += len(part) + 2 if part.strip() else 0
    return tuple(images)


def _check_total(size: int) -> None:
    if size > MAX_INPUT_BYTES:
        raise too_large("together they are").about("these inputs")


def _framed(document: Document) -> str:
    if document.images and not document.text:
        return ""
    # Blank lines at the start stay, as a source's lines count them. So does a last line that holds an image.
    text = document.text if document.images else document.text.rstrip("\n")
    return f"{opening_tag(document.name)}{text}\n</file>" if document.name else text


def opening_tag(name: str) -> str:
    name = name.replace("\n", " ")
    return f'<file name="{name}">\n' if name else ""


def _size(texts: Iterable[str]) -> int:
    return sum(len(text) if text.isascii() else len(text.encode(errors="replace")) for text in texts)


def _file_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        if (size := os.fstat(file.fileno()).st_size) > MAX_INPUT_BYTES:
            raise too_large()
        # A read reserves all that it asks for. Only a pipe or a growing file has more than its stated size.
        data = file.read(size + 1)
        return data + file.read(MAX_INPUT_BYTES - size) if len(data) > size else data


def _parse(data: bytes, name: str, markup: bool = True, images: bool = False) -> Document:
    if len(data) > MAX_INPUT_BYTES:
        raise too_large()
    if images and is_image(data):
        image, notes = decoded(data, name or STDIN)
        return _document(name, ("", notes), (image,))
    parser = parser_for(data, name)
    if parser is None or (parser == HTML and not markup):
        return Document(name, decode(data))
    from localchat.documents.guard import parse_guarded

    if parser != PDF:
        return _document(name, parse_guarded(parser, data))
    pdf = ParsedPdf(data, *parse_guarded(parser, data))
    scan = pdf if images and pdf.textless else None
    if not (scan or any(pdf.pages)):
        raise only_scanned()
    return structs.replace(_document(name, pdf.as_text()), scan=scan)


def _document(name: str, parsed: Parsed, images: tuple[Image, ...] = ()) -> Document:
    text, notes = parsed
    if len(text) > MAX_INPUT_BYTES:
        raise too_large("its text is")
    return Document(name, well_formed(text), tuple(f"{name or 'The input'}: {note}" for note in notes), images)


def _read_folder(root: Path, name: str) -> Document:
    from localchat.documents.folder import files_in

    files, unreadable = files_in(root)
    parts: list[str] = []
    notes: list[str] = []
    skipped, size = [f"{well_formed(path.as_posix())}/ (it cannot be opened)" for path in unreadable], 0
    for path in files:
        relative = well_formed(path.as_posix())
        try:
            # Among source files, HTML is source too.
            document = read_file(root / path, relative, markup=False)
        except (UnreadableError, OSError) as error:
            skipped.append(f"{relative} ({error.cause if isinstance(error, UnreadableError) else error.strerror})")
            continue
        parts.append(_framed(document))
        notes += document.notes
        if (size := size + _size(parts[-1:])) > MAX_INPUT_BYTES:
            raise too_large()
    if not parts:
        raise UnreadableError("it holds no readable text files that are not hidden or ignored", "Name a file instead.")
    if skipped:
        more = ", ..." if len(skipped) > _NAMED_SKIPS else ""
        notes.append(f"{name}: left out {plural(len(skipped), 'file')}: {', '.join(skipped[:_NAMED_SKIPS])}{more}")
    return Document(name, "\n\n".join(parts), tuple(notes))
