"""stdout carries the result alone; progress and notices go to stderr."""

import os
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any, Self

import msgspec

from localchat.cli.streams import is_screen
from localchat.messages import Notice, Progress
from localchat.progress import ProgressRate
from localchat.text import human_size, human_time, printable

_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 10.0
_USUAL_COLUMNS = 80


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(value: Any) -> None:
    text = msgspec.json.format(msgspec.json.encode(value)).decode()
    # JSON escapes C0 controls, but not the others that a terminal may obey.
    safe = text if printable(text) == text else "".join(c if printable(c) == c else f"\\u{ord(c):04x}" for c in text)
    print(safe)


def print_table(rows: Iterable[Sequence[str]]) -> None:
    """Left-aligned columns. A header is just the first row."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


class StatusLine:
    """Shows progress: one line redrawn on a terminal, and elsewhere a line now and then during a long wait.

    Unless it is `verbose`, it leaves out the notices that are details, and writes no progress to a file or a pipe.
    """

    def __init__(self, verbose: bool = True) -> None:
        self._verbose = verbose
        self._live = is_screen(sys.stderr)
        self._drawn = False
        self._shown_at = time.monotonic()
        self._rate = ProgressRate(Progress(""))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def show(self, event: Progress | Notice) -> None:
        if isinstance(event, Notice):
            if self._verbose or not event.detail:
                self.clear()
                say(event.text)
            return
        now = time.monotonic()
        new_phase = event.phase != self._rate.progress.phase
        self._rate.update(event)
        if self._live and (new_phase or now - self._shown_at > _REDRAW_SECONDS):
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or _USUAL_COLUMNS
            line = printable(_describe(self._rate)).replace("\n", " ")[: columns - 1]
            print(f"\r\x1b[2m{line}\x1b[0m\x1b[K", end="", file=sys.stderr, flush=True)
            self._drawn, self._shown_at = True, now
        elif now - self._shown_at > _LOG_SECONDS and (self._verbose or sys.stderr.isatty()):
            say(_describe(self._rate))
            self._shown_at = now

    def clear(self) -> None:
        if self._drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._drawn = False


def _describe(rate: ProgressRate) -> str:
    event, speed, left = rate.progress, rate.per_second, rate.seconds_left
    if not event.total:
        return f"{event.phase}..."
    if event.unit == "bytes":
        amount = f"{human_size(event.done)} of {human_size(event.total)}"
    else:
        amount = f"{event.done:,} of {event.total:,} {event.unit}".rstrip()
    if speed and event.unit == "rows":
        amount += f", {speed:,.1f} a second" if speed >= 1 else f", {60 * speed:.1f} a minute"
    return f"{event.phase}: {amount}" + ("" if left is None else f", {human_time(left)} left")
