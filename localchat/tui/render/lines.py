"""One row of the screen, and the few ways to make rows."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.cells import cell_len
from textual.content import Content, Span
from textual.style import Style

from localchat.text import plural, printable

MUTED = "$foreground 60%"
FAINT = "$foreground 25%"
MIN_WIDTH = 8
MAX_SHOWN_CHARS = 200_000  # laying out a pasted log of any size would freeze the screen


class SourceSpan(NamedTuple):
    """What a part of a row was rendered from."""

    start: int
    end: int
    text: str
    is_first: bool  # the other parts may be on later rows


class Line(NamedTuple):
    text: str = ""
    spans: tuple[Span, ...] = ()
    # The mouse selects text[start:end]; the rest is decoration.
    start: int = 0
    end: int = 0
    joint: str = "\n"  # what stood between this row and the one above, before wrapping

    @classmethod
    def of(cls, content: Content, joint: str = "\n") -> "Line":
        return cls(content.plain, tuple(content.spans), 0, len(content), joint)

    @property
    def content(self) -> Content:
        return Content(self.text, list(self.spans), strip_control_codes=False)

    @property
    def has_button(self) -> bool:
        return any(isinstance(span.style, Style) and "action" in span.style.meta for span in self.spans)

    @property
    def sources(self) -> list[SourceSpan]:
        """The parts that are copied as something else, from left to right."""
        metas = ((start, end, style.meta) for start, end, style in self.spans if isinstance(style, Style))
        return sorted(SourceSpan(start, end, *meta["source"]) for start, end, meta in metas if "source" in meta)

    def with_argument(self, argument: str) -> "Line":
        """The same row, whose button passes another argument."""
        spans = (
            Span(start, end, style if isinstance(style, str) else Style.from_meta({**style.meta, "argument": argument}))
            for start, end, style in self.spans
        )
        return self._replace(spans=tuple(spans))

    def behind(self, margin: Content, selectable: bool = False) -> "Line":
        shift = len(margin.plain)
        spans = (*margin.spans, *[Span(start + shift, end + shift, style) for start, end, style in self.spans])
        return Line(
            margin.plain + self.text, spans, 0 if selectable else self.start + shift, self.end + shift, self.joint
        )

    def filled(self, width: int, background: str) -> "Line":
        text = self.text + " " * (width - cell_len(self.text))
        return Line(text, (Span(0, len(text), background), *self.spans), self.start, self.end, self.joint)


def plain(text: str, style: str = "") -> Content:
    """The one way in for text from a model, a file or an error."""
    return Content.styled(printable(text), style)


def truncated(text: str, gap: str = "\n\n") -> str:
    if len(text) <= MAX_SHOWN_CHARS:
        return text
    return f"{text[:MAX_SHOWN_CHARS]}{gap}… and {plural(len(text) - MAX_SHOWN_CHARS, 'character')} more."


def one_line(text: str, style: str = "") -> Content:
    return plain(" ".join(text.split()), style)


def button(label: str, action: str, argument: str = "", style: str = MUTED) -> Content:
    """Text that runs an action when clicked."""
    return plain(label, style).stylize(Style.from_meta({"action": action, "argument": argument}))


def with_source(content: Content, source: str) -> Content:
    """Text that a selection copies as `source`."""
    first, rest = (Style.from_meta({"source": (printable(source), is_first)}) for is_first in (True, False))
    end = len(content) - len(content.plain.lstrip()) + 1
    return content.stylize(first, 0, end).stylize(rest, end)


def wrap(content: Content, width: int) -> list[Line]:
    width = max(width, MIN_WIDTH)
    lines = []
    for line in _unwrapped(content):
        if cell_len(line.text) <= width:
            lines.append(line)
            continue
        row, position = line.content, 0
        for number, piece in enumerate(row.wrap(width)):
            found = max(position, row.plain.find(piece.plain, position))
            lines.append(Line.of(piece, row.plain[position:found] if number else "\n"))
            position = found + len(piece)
    return lines


def _unwrapped(content: Content) -> Iterator[Line]:
    """Text in one style, which may be huge, is split as a string: that is several times quicker."""
    if any(span.start or span.end < len(content) for span in content.spans):
        yield from (Line.of(row.expand_tabs(4)) for row in content.split(allow_blank=True))
        return
    styles = [span.style for span in content.spans]
    for text in content.plain.expandtabs(4).split("\n"):
        yield Line(text, tuple(Span(0, len(text), style) for style in styles) if text else (), 0, len(text))


def indent(lines: Iterable[Line], margin: Content) -> list[Line]:
    return [line.behind(margin) for line in lines]


def panel(lines: Iterable[Line], width: int, background: str) -> list[Line]:
    """Rows of at most `width - 2` cells, on a background."""
    return [line.filled(width, background) for line in indent(lines, Content(" "))]


def spread(left: Content, right: Content, width: int) -> Content:
    """One row with a part at each edge. The left one gives way."""
    room = max(width - right.cell_length - 1, 1)
    return left.truncate(room, ellipsis=True, pad=True) + " " + right


def dotted(parts: Iterable[Content]) -> Content:
    return plain(" · ", FAINT).join(part for part in parts if part)
