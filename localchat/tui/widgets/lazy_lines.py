"""A scrolling list of blocks of text, of which only those near the view are laid out.

It is one widget however long the list is, so a chat of any length opens, resizes and streams at the same speed.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Protocol

from rich.segment import Segment
from textual.cache import LRUCache
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.selection import Selection
from textual.strip import Strip
from textual.style import Style

from localchat.tui.render.lines import Line
from localchat.tui.render.selection import selected_text

_GUESSED_HEIGHT = 6


class Block(Protocol):
    def lines(self, width: int) -> Sequence[Line]:
        """At least one line. It is called often, so a block keeps its answer until it changes."""


class LazyLines(ScrollView):
    """Follows the end until the user scrolls away from it, and then holds the top line still."""

    DEFAULT_CSS = "LazyLines { overflow-x: hidden; overflow-y: scroll; }"

    def __init__(self) -> None:
        super().__init__()
        self.following = True
        self._blocks: Sequence[Block] = ()
        self._laid: list[Sequence[Line]] = []  # empty for a block that has not been near the view
        self._tops = [0]
        self._place = (0, 0)  # the top of the view: a block, and a line in it
        self._view: list[Line] = []
        self._arranging = False
        self._strips: LRUCache[tuple[int, Line], Strip] = LRUCache(400)

    def set_blocks(self, blocks: Sequence[Block]) -> None:
        known = {id(block): lines for block, lines in zip(self._blocks, self._laid, strict=True)}
        self._blocks, self._laid = blocks, [known.get(id(block), ()) for block in blocks]
        self.arrange_view()

    def follow(self) -> None:
        self.following = True
        self.arrange_view()

    def reveal(self, index: int) -> None:
        """Scroll to a block, unless its start is in view."""
        top = self._tops[index] - self.scroll_offset.y
        if not (self._laid[index] and 0 <= top < self.size.height - 2):
            self.following, self._place = False, (index, 0)
        self.arrange_view()

    def block_at(self, y: int) -> int:
        """The index of the block at a row of the view, or of the nearest one."""
        return max(0, min(bisect_right(self._tops, self.scroll_offset.y + y), len(self._blocks)) - 1)

    def arrange_view(self) -> None:
        """Lay out what is near the view, and repaint the rows that changed."""
        width, page = self.scrollable_content_region.size
        if not width or self._arranging:
            return
        self._arranging = True
        index = len(self._blocks) if self.following else min(self._place[0], len(self._blocks))
        self._lay_out(range(index - 1, -1, -1), width, 2 * page)
        self._lay_out(range(index, len(self._blocks)), width, self._place[1] + 2 * page)
        self._tops = list(accumulate((len(lines) or _GUESSED_HEIGHT for lines in self._laid), initial=0))
        self.virtual_size = Size(width, self._tops[-1])
        top = self._tops[index]
        if index < len(self._blocks):
            top += min(self._place[1], len(self._laid[index]) - 1)
        self.following = top >= self.max_scroll_y
        self.scroll_target_y = self.scroll_y = min(top, self.max_scroll_y)
        self._arranging = False
        before, self._view = self._view, [self._line(self.scroll_offset.y + y) for y in range(page)]
        changed = [y for y, line in enumerate(self._view) if y >= len(before) or line != before[y]]
        if changed:
            self.refresh(Region(0, changed[0], width, changed[-1] - changed[0] + 1))

    def _lay_out(self, indexes: range, width: int, wanted: int) -> None:
        for index in indexes:
            self._laid[index] = self._blocks[index].lines(width)
            wanted -= len(self._laid[index])
            if wanted <= 0:
                break

    def _line(self, y: int) -> Line:
        index = bisect_right(self._tops, y) - 1
        if 0 <= index < len(self._laid) and self._laid[index]:
            return self._laid[index][y - self._tops[index]]
        return Line()

    def on_resize(self) -> None:
        self.arrange_view()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if not self._arranging:
            index = self.block_at(0)
            self.following = new_value >= self.max_scroll_y
            self._place = index, round(new_value) - self._tops[index]
            self.arrange_view()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._strips.clear()

    def render_line(self, y: int) -> Strip:
        line = self._view[y] if y < len(self._view) else Line()
        y += self.scroll_offset.y
        if self.text_selection and (span := self.text_selection.get_span(y)):
            return self._strip(line, y, _clipped(line, span))
        if (strip := self._strips.get((y, line))) is None:
            strip = self._strips[y, line] = self._strip(line, y)
        return strip

    def _strip(self, line: Line, y: int, selected: tuple[int, int] | None = None) -> Strip:
        content = line.content
        if selected:
            content = content.stylize(
                Style.from_styles(self.screen.get_component_styles("screen--selection")), *selected
            )
        pieces = content.render(self.visual_style, end="", parse_style=self.app.stylesheet.parse_style)
        return Strip([Segment(text, style.rich_style) for text, style in pieces]).apply_offsets(0, y)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        """Without margins and wrapping, so that selected code can be pasted, and with maths as its LaTeX."""
        lines = ((self._line(y), span) for y in range(self._tops[-1]) if (span := selection.get_span(y)))
        return selected_text((line, *_clipped(line, span)) for line, span in lines), "\n"


def _clipped(line: Line, span: tuple[int, int]) -> tuple[int, int]:
    start = max(span[0], line.start)
    return start, max(start, line.end if span[1] < 0 else min(span[1], line.end))
