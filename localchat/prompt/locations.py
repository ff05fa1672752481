"""Where a passage is: its file, and its page, sheet or lines. `documents` writes the marks that this reads."""

import re
from collections.abc import Iterable, Iterator

from localchat.prompt.passages import Span

_PLACE = re.compile(r"\[(?:(Page|Slide|Cell) (\d+)|(Sheet): (.*))\]$", re.MULTILINE)
_FILE = re.compile(r'<file name="(.*)">\n')
_OPENING = re.compile(r'(?:\s*\n|<file name=".*">(?:\n|$)|\[(?:(?:Page|Slide|Cell) \d+|Sheet: .*)\](?:\n|$))*')
_CLOSING = re.compile(r"(?:\n</file>)*$")


def without_marks(text: str, span: Span) -> Span:
    """The span less the marks and blank lines at its ends."""
    opening = _OPENING.match(text, *span)
    assert opening
    return opening.end(), opening.end() + len(_CLOSING.sub("", text[opening.end() : span[1]].rstrip()).rstrip())


def locations(text: str, spans: Iterable[Span], start: int = 0) -> Iterator[str]:
    """For spans in order, in a file that begins at `start`."""
    place, line, at = "", 1, start
    for begin, end in spans:
        for found in _PLACE.finditer(text, at, begin):
            if found.start() == start or text[found.start() - 1] == "\n":
                place = f"{(found[1] or found[3]).lower()} {found[2] or found[4]}"
        line, at = line + text.count("\n", at, begin), begin
        last = line + text.count("\n", begin, end)
        yield place or (f"lines {line}-{last}" if last > line else f"line {line}")


def file_at(message: str, at: int) -> tuple[str, int]:
    """The name of the attached file that holds this character, and where its text begins. Or "" and 0."""
    file = _FILE.match(message, max(message.rfind('<file name="', 0, at), 0))
    if not file or message.find("\n</file>", file.end() - 1, at) >= 0:
        return "", 0
    nested = message.rfind('">\n<file name="', 0, at)  # a folder is a file of files
    folder = _FILE.match(message, message.rfind("\n", 0, nested) + 1) if nested >= 0 else None
    if folder and message.find("\n</file>\n</file>", nested, at) < 0:
        return f"{folder[1].rstrip('/')}/{file[1]}", file.end()
    return file[1], file.end()
