"""A message's images: the name and size of each, under a thumbnail in half-block characters."""

import io
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from textual.color import Color
from textual.content import Span
from textual.style import Style

from localchat.chats.records import image_label
from localchat.messages import MAX_IMAGES, Image
from localchat.text import plural
from localchat.tui.render.lines import FAINT, MUTED, Line, button, plain, wrap

_FOLDED_IMAGES = 3
_SMALL = 48, 8  # the most columns and rows
_LARGE = 120, 20
_TWO_PIXELS = "▀"  # the upper in its own colour, and the lower in the background's


class Thumbnail(NamedTuple):
    image: Image
    columns: int
    rows: int


class ThumbnailSource(Protocol):
    made: int  # how many, so far

    def lookup(self, thumbnail: Thumbnail) -> Sequence[Line] | None:
        """None while it is being made, and no lines if it cannot be."""


def image_lines(images: Sequence[Image], unfolded: bool, width: int, source: ThumbnailSource | None) -> list[Line]:
    """Unfolding shows all of them, or else enlarges them. Without a `source`, there are no thumbnails."""
    shown = images[: MAX_IMAGES if unfolded else _FOLDED_IMAGES]
    columns, rows = _LARGE if unfolded and len(images) <= _FOLDED_IMAGES else _SMALL
    lines: list[Line] = []
    for image in shown:
        caption = button(f"+ {image_label(image, short=True)}", "fold", style="$text-secondary")
        if source:
            thumbnail = _fitted(image, min(columns, width), rows)
            drawn = source.lookup(thumbnail)
            lines += [Line.of(plain("░" * thumbnail.columns, FAINT))] * thumbnail.rows if drawn is None else drawn
            if drawn is not None and not drawn:
                caption += plain(" cannot be shown", MUTED)
        lines += wrap(caption, width)
    if more := len(images) - len(shown):
        lines += wrap(button(f"▸ {plural(more, 'more image')}", "fold"), width)
    return [line._replace(end=0) for line in lines]


def _fitted(image: Image, columns: int, rows: int) -> Thumbnail:
    """A cell is about twice as tall as it is wide, so its two pixels are square."""
    scale = min(columns / max(image.width, 1), 2 * rows / max(image.height, 1), 1)
    return Thumbnail(image, max(round(image.width * scale), 1), max(round(image.height * scale / 2), 1))


def draw(data: bytes, columns: int, rows: int) -> list[Line]:
    """This blocks. For damaged data it raises whatever Pillow does."""
    import PIL.Image

    size = columns, 2 * rows
    bitmap = PIL.Image.open(io.BytesIO(data), formats=("PNG", "JPEG"))
    bitmap.draft("RGB", size)  # a JPEG is decoded at an eighth of its size
    values = bitmap.convert("RGB").resize(size, PIL.Image.Resampling.LANCZOS, reducing_gap=3).tobytes()
    pixels = [Color(values[at], values[at + 1], values[at + 2]) for at in range(0, len(values), 3)]
    lines = []
    for start in range(0, len(pixels), 2 * columns):
        cells = (Style(foreground=pixels[at], background=pixels[at + columns]) for at in range(start, start + columns))
        lines.append(Line(_TWO_PIXELS * columns, tuple(Span(x, x + 1, style) for x, style in enumerate(cells))))
    return lines
