"""Shows a growing Markdown text on a terminal. Only rows that changed are redrawn, so the scrollback stays clean."""

import sys
import time

from rich.console import Console

from localchat.cli.markdown_elements import ReplyMarkdown
from localchat.prompt.prefix import common_prefix
from localchat.tui.render.streaming import StreamParser, TextChunk

_REDRAW_SECONDS = 0.05
_PAUSE_PER_WORK = 4
_MAX_PAUSE_SECONDS = 0.3


class LiveMarkdown:
    def __init__(self) -> None:
        self._console = Console()
        self._parser = StreamParser()
        self._pending = ""  # not drawn yet
        self._rows: list[str] = []  # that more text may still change, as on the screen
        self._next_draw = 0.0

    def write(self, text: str) -> None:
        self._pending += text
        if time.monotonic() >= self._next_draw:
            self.flush()

    def flush(self) -> None:
        started = time.thread_time()
        final, unfinished = self._parser.feed(self._pending)
        self._pending = ""
        rows = [row for chunk in final for row in self._render(chunk)]
        self._draw(rows + self._render(unfinished))
        del self._rows[: len(rows)]
        # A costly frame is drawn less often, which leaves the CPU to the model.
        pause = min(_PAUSE_PER_WORK * (time.thread_time() - started), _MAX_PAUSE_SECONDS)
        self._next_draw = time.monotonic() + max(pause, _REDRAW_SECONDS)

    def end_block(self) -> None:
        """Leave what is shown, so that something else can be printed under it."""
        self.flush()
        self._parser, self._rows = StreamParser(), []

    def _render(self, chunk: TextChunk) -> list[str]:
        if not chunk.tokens:
            return []
        with self._console.capture() as captured:
            self._console.print(ReplyMarkdown(chunk))
        rows = [row.rstrip(" ") for row in captured.get().strip("\n").split("\n")]
        # Code has a row of padding above and below, which must not show where a block is split.
        return rows[chunk.continues_code : len(rows) - chunk.code_goes_on] + [""] * chunk.gap

    def _draw(self, rows: list[str]) -> None:
        scrolled_away = len(self._rows) - self._console.height + 1
        same = max(common_prefix(self._rows, rows), scrolled_away)
        up = len(self._rows) - same
        sys.stdout.write(f"\x1b[{up}F\x1b[J" * (up > 0) + "".join(f"{row}\n" for row in rows[same:]))
        sys.stdout.flush()
        self._rows = self._rows[:same] + rows[same:]
