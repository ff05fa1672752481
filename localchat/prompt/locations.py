"""Where a passage is: its file, and its page, sheet or lines. `documents` writes the marks that this reads."""

import re
from collections.abc import Iterable, Iterator

from localchat.prompt.passages import Span

_PLACE = re.compile(r"\[(?:(Page|Slide|Cell) (\d+)|(Sheet): (.*))\]$", re.MULTILINE)
_TAG = re.compile(r'<(?:file name="(.*)">|/file>\n?)\n')
_OPENING = re.compile(r'(?:\s*\n|<file name=".*">(?:\n|$)|\[(?:(?:Page|Slide|Cell) \d+|Sheet: .*)\](?:\n|$))*')
_CLOSING = re.compile(r"(?:\n</file>)*$")


def without_marks(text: str, span: Span) -> Span:
    """The span less the marks and blank lines at its ends."""
    opening = _OPENING.match(text, *span)
    assert opening
    return opening.end(), opening.end() + len(_CLOSING.sub("", text[opening.end() : span[1]].rstrip()).rstrip())


def locations(text: str, spans: Iterable[Span], start: int = 0) -> Iterator[str]:
    """For spans in order, in a file that begins at `start`. Its marks count only if it begins with one."""
    place, line, at, is_marked = "", 1, start, _PLACE.match(text, start)
    for begin, end in spans:
        for found in _PLACE.finditer(text, at, begin) if is_marked else ():
            if found.start() == start or text[found.start() - 1] == "\n":
                place = f"{(found[1] or found[3]).lower()} {found[2] or found[4]}"
        line, at = line + text.count("\n", at, begin), begin
        last = line + text.count("\n", begin, end)
        yield place or (f"lines {line}-{last}" if last > line else f"line {line}")


def file_at(message: str, at: int) -> tuple[str, int]:
    """The name of the attached file that holds this character, or "", and where its text begins."""
    opened: list[re.Match[str]] = []
    start = 0
    for tag in _TAG.finditer(message, 0, at):
        if tag.start() and message[tag.start() - 1] != "\n":
            continue
        if tag[1] is not None:
            opened.append(tag)
        elif opened:
            opened.pop()
            start = tag.end()
    if not opened:
        return "", start
    if len(opened) > 1 and _TAG.match(message, opened[0].end()):  # a folder is a file of files
        return f"{opened[0][1].rstrip('/')}/{opened[1][1]}", opened[1].end()
    return opened[0][1], opened[0].end()
