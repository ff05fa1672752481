"""How the file that a source names may be opened. The name comes from a saved chat, so it may be anything."""

import re
from pathlib import Path
from typing import NamedTuple

from localchat.documents.formats import PARSERS_BY_SUFFIX
from localchat.messages import Source
from localchat.session.mentions import expanded

# The system's opener runs programs and scripts, and goes by a file's name on some systems and by its content on others.
# So it gets only these kinds, and only if both agree.
_DOCUMENTS = {
    ".pdf": b"%PDF-",
    ".rtf": b"{\\rtf",
    **dict.fromkeys((".docx", ".xlsx", ".pptx", ".odt", ".ods", ".odp", ".epub"), b"PK\x03\x04"),
}
_START_BYTES = 1024


class SourceFile(NamedTuple):
    path: Path  # absolute, so that no program takes it for an option
    is_document: bool  # it is for the system's opener
    is_text: bool  # it is for the editor
    line: int | None


def find_file(source: Source) -> SourceFile | None:
    """None if it is not there any more. This blocks."""
    try:
        path = expanded(source.name).resolve()  # a link's own name says nothing of what it leads to
        if not path.is_file():
            return None
        with path.open("rb") as file:
            start = file.read(_START_BYTES)
    except (OSError, ValueError, RuntimeError):  # the last is for a loop of links
        return None
    signature = _DOCUMENTS.get(path.suffix.lower())
    is_document = signature is not None and start.startswith(signature)
    lines = re.match(r"lines? ([0-9]{1,9})", source.location)
    is_text = not is_document and (b"\0" not in start or lines is not None)  # UTF-16 is full of zeros
    is_converted = path.suffix.lower()[1:] in PARSERS_BY_SUFFIX  # then the lines are the text's, not the file's
    return SourceFile(path, is_document, is_text, int(lines[1]) if lines and not is_converted else None)
