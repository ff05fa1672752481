"""stdout carries the result alone; progress and notices go to stderr."""

import shutil
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any, Self

import msgspec

from localchat.messages import Notice, Progress
from localchat.text import human_size, human_time, printable

_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 10.0


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    text = msgspec.json.format(msgspec.json.encode(value)).decode()
    # JSON escapes C0 controls, but not the others that a terminal may obey.
    safe = text if printable(text) == text else "".join(c if printable(c) == c else f"\\u{ord(c):04x}" for c in text)
    sys.stdout.buffer.write(safe.encode() + b"\n")


def print_table(rows: Iterable[Sequence[str]]) -> None:
    """Left-aligned columns. A header is just the first row."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def interactive() -> bool:
    """Whether a person can be asked a question."""
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


class StatusLine:
    """Shows progress: one line redrawn on a terminal, and elsewhere a line now and then during a long wait."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._drawn = False
        self._shown_at = time.monotonic()
        self._first: tuple[Progress, float] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def show(self, event: Progress | Notice) -> None:
        if isinstance(event, Notice):
            self.clear()
            say(event.text)
            return
        now = time.monotonic()
        new_phase = self._first is None or self._first[0].phase != event.phase
        if new_phase:
            self._first = event, now
        if self._live and (new_phase or now - self._shown_at > _REDRAW_SECONDS):
            line = printable(self._describe(event, now)).replace("\n", " ")[: shutil.get_terminal_size().columns - 1]
            print(f"\r\x1b[2m{line}\x1b[0m\x1b[K", end="", file=sys.stderr, flush=True)
            self._drawn, self._shown_at = True, now
        elif now - self._shown_at > _LOG_SECONDS:
            say(self._describe(event, now))
            self._shown_at = now

    def clear(self) -> None:
        if self._drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._drawn = False

    def _describe(self, event: Progress, now: float) -> str:
        if not event.total or self._first is None:
            return f"{event.phase}..."
        if event.unit == "bytes":
            amount = f"{human_size(event.done)} of {human_size(event.total)}"
        else:
            amount = f"{event.done:,} of {event.total:,} {event.unit}".rstrip()
        first, started = self._first
        gained = event.done - first.done
        left = f", {human_time((now - started) / gained * (event.total - event.done))} left" if gained > 0 else ""
        if gained > 0 and event.unit == "rows":
            rate = gained / max(now - started, 1e-3)
            amount += f", {rate:,.1f} a second" if rate >= 1 else f", {60 * rate:.1f} a minute"
        return f"{event.phase}: {amount}{left}"
