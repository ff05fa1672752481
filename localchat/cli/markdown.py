"""Shows a growing Markdown text on a terminal. Only rows that changed are redrawn, so the scrollback stays clean."""

import re
import sys
import time

from markdown_it import MarkdownIt
from rich.console import Console
from rich.markdown import Markdown

from localchat.prompt.prefix import common_prefix

_REDRAW_SECONDS = 0.05
_FENCE = re.compile(r"^\s*(?:```|~~~)", re.MULTILINE)
# A blank line, then a line that cannot go on with a list or an indented block.
_NEW_BLOCK = re.compile(r"\n\n(?=[^\s\d*+-])")
_PARSER = MarkdownIt("js-default").disable(["reference", "entity"])  # HTML, such as List<String>, stays text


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
        for found in reversed([*_NEW_BLOCK.finditer(self._tail)]):
            if len(_FENCE.findall(self._tail, 0, found.start())) % 2 == 0:
                self._draw([*self._render(self._tail[: found.start()]), ""])
                self._tail, self._rows = self._tail[found.end() :], []
                break
        self._draw(self._render(self._tail))
        self._drawn_at = time.monotonic()

    def end_block(self) -> None:
        """Leave what is shown, so that something else can be printed under it."""
        self.flush()
        self._tail, self._rows = "", []

    def _render(self, text: str) -> list[str]:
        markdown = Markdown("", code_theme="ansi_dark", hyperlinks=False)
        markdown.parsed = _PARSER.parse(text)
        for token in (child for block in markdown.parsed for child in block.children or ()):
            if token.type == "softbreak":
                token.type = "hardbreak"
        with self._console.capture() as captured:
            self._console.print(markdown)
        return [row.rstrip(" ") for row in captured.get().strip("\n").split("\n")] if text.strip() else []

    def _draw(self, rows: list[str]) -> None:
        scrolled_away = len(self._rows) - self._console.height + 1
        same = max(common_prefix(self._rows, rows), scrolled_away)
        up = len(self._rows) - same
        sys.stdout.write(f"\x1b[{up}F\x1b[J" * (up > 0) + "".join(f"{row}\n" for row in rows[same:]))
        sys.stdout.flush()
        self._rows = self._rows[:same] + rows[same:]
