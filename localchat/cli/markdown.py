"""Shows a growing Markdown text on a terminal. Only rows that changed are redrawn, so the scrollback stays clean."""

import sys
import time

from markdown_it.token import Token
from rich.console import Console
from rich.markdown import Markdown

from localchat.prompt.prefix import common_prefix
from localchat.tui.render.parsing import parse_growing

_REDRAW_SECONDS = 0.05


class LiveMarkdown:
    def __init__(self) -> None:
        self._console = Console()
        self._tail = ""  # what more text may still change
        self._rows: list[str] = []  # of the tail, as on the screen
        self._drawn_at = 0.0

    def write(self, text: str) -> None:
        self._tail += text
        if time.monotonic() - self._drawn_at > _REDRAW_SECONDS:
            self.flush()

    def flush(self) -> None:
        settled, settled_chars, rest = parse_growing(self._tail)
        if settled:
            self._draw([*self._render(settled), ""])
            self._tail, self._rows = self._tail[settled_chars:], []
        self._draw(self._render(rest))
        self._drawn_at = time.monotonic()

    def end_block(self) -> None:
        """Leave what is shown, so that something else can be printed under it."""
        self.flush()
        self._tail, self._rows = "", []

    def _render(self, tokens: list[Token]) -> list[str]:
        markdown = Markdown("", code_theme="ansi_dark", hyperlinks=False)
        markdown.parsed = tokens
        with self._console.capture() as captured:
            self._console.print(markdown)
        return [row.rstrip(" ") for row in captured.get().strip("\n").split("\n")] if tokens else []

    def _draw(self, rows: list[str]) -> None:
        scrolled_away = len(self._rows) - self._console.height + 1
        same = max(common_prefix(self._rows, rows), scrolled_away)
        up = len(self._rows) - same
        sys.stdout.write(f"\x1b[{up}F\x1b[J" * (up > 0) + "".join(f"{row}\n" for row in rows[same:]))
        sys.stdout.flush()
        self._rows = self._rows[:same] + rows[same:]
