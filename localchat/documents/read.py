"""A path or some bytes to a Document."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from localchat.documents.decoding import decode
from localchat.documents.errors import UnreadableError, reading, too_large
from localchat.documents.formats import HTML, parser_for
from localchat.errors import InputError
from localchat.messages import MAX_INPUT_BYTES
from localchat.text import plural, well_formed

_NAMED_SKIPS = 5


class Document(Struct, frozen=True):
    name: str  # "" for text that has none, such as stdin's
    text: str
    notes: tuple[str, ...] = ()  # what was left out, for the user to be told


def read_path(path: str | Path) -> Document:
    """A file, or every readable file in a folder."""
    name = well_formed(str(path))
    if not name or "\0" in name:
        raise InputError(f"{name!r} is not a path.", "Name a file or a folder.")
    with reading(name):
        path = Path(path if os.path.lexists(path) else os.path.expanduser(path))  # noqa: PTH111 (Path's raises)
        return _read_folder(path, name) if path.is_dir() else _parse(_file_bytes(path), name)


def read_file(path: Path, name: str = "", markup: bool = True) -> Document:
    """One file. Raises UnreadableError or OSError, for a caller that goes on to the next.

    Without `markup`, HTML is given as source.
    """
    return _parse(_file_bytes(path), name or well_formed(str(path)), markup)


def read_paths(paths: Iterable[str | Path]) -> list[Document]:
    """Stops as soon as they are too large together."""
    documents, size = [], 0
    for path in paths:
        documents.append(read_path(path))
        _check_total(size := size + _size([documents[-1].text]))
    return documents


def read_stream(stream: BinaryIO, name: str = "") -> Document:
    """Reads no further than the size limit."""
    return read_bytes(stream.read(MAX_INPUT_BYTES + 1), name)


def read_bytes(data: bytes, name: str = "") -> Document:
    with reading(name or "the input"):
        return _parse(data, name)


def compose(documents: Sequence[Document], question: str) -> str:
    """One message: the documents, then the question as a paragraph of its own."""
    parts = [_framed(document) for document in documents]
    _check_total(_size([*parts, question]))
    return "\n\n".join(part for part in (*parts, question) if part.strip())


def _check_total(size: int) -> None:
    if size > MAX_INPUT_BYTES:
        raise too_large("together they are").about("these inputs")


def _framed(document: Document) -> str:
    text = document.text.rstrip("\n")  # blank lines at the start stay, as a source's lines count them
    name = document.name.replace("\n", " ")
    return f'<file name="{name}">\n{text}\n</file>' if name else text


def _size(texts: Iterable[str]) -> int:
    return sum(len(text) if text.isascii() else len(text.encode(errors="replace")) for text in texts)


def _file_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        if (size := os.fstat(file.fileno()).st_size) > MAX_INPUT_BYTES:
            raise too_large()
        # A read reserves all that it asks for. Only a pipe or a growing file has more than its stated size.
        data = file.read(size + 1)
        return data + file.read(MAX_INPUT_BYTES - size) if len(data) > size else data


def _parse(data: bytes, name: str, markup: bool = True) -> Document:
    if len(data) > MAX_INPUT_BYTES:
        raise too_large()
    parser = parser_for(data, name)
    if parser is None or (parser == HTML and not markup):
        return Document(name, decode(data))
    from localchat.documents.guard import parse_guarded

    text, notes = parse_guarded(parser, data)
    return Document(name, text, tuple(f"{name or 'The input'}: {note}" for note in notes))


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
