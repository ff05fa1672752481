"""The one-line parts of the screen: the model, the gauge, progress and key hints."""

from collections.abc import Iterable

from textual.content import Content

from localchat.progress import ProgressRate
from localchat.text import human_size, human_time
from localchat.tui.render.lines import FAINT, MUTED, button, dotted, one_line, plain

_BAR_CELLS = 10
_NEARLY_FULL = 0.75
_LONG_WAIT_SECONDS = 120
_QUICK_WINDOW = 4096
_CALL_CHARS = 68


def meter(share: float, color: str, cells: int = _BAR_CELLS) -> Content:
    full = min(cells, max(round(share * cells), share > 0))
    return plain("━" * full, color) + plain("━" * (cells - full), FAINT)


def gauge(used: int, window: int, cells: int = _BAR_CELLS) -> Content:
    if not window:
        return Content()
    color = "$warning" if used / window > _NEARLY_FULL else "$primary"
    return meter(used / window, color, cells) + plain(f" {used:,} / {window:,}", MUTED)


def progress_line(rate: ProgressRate, cells: int = _BAR_CELLS) -> Content:
    progress, seconds_left = rate.progress, rate.seconds_left
    if not progress.total:
        return one_line(f"{progress.phase}…", MUTED)
    share = progress.done / progress.total
    amount = f"{human_size(progress.done)} of {human_size(progress.total)}" if progress.unit == "bytes" else ""
    parts = [f"{share:.0%}", amount, "" if seconds_left is None else f"{human_time(seconds_left)} left", progress.phase]
    return meter(share, "$accent", cells) + " " + dotted(one_line(part, MUTED) for part in parts)


def waiting_lines(rate: ProgressRate | None, call: str = "") -> tuple[Content, ...]:
    """The rows under a reply that is still running. `call` is a tool call, as far as it is written."""
    if rate is None:
        return (plain("● ", "$accent") + one_line(call[-_CALL_CHARS:], MUTED),)
    many_tokens = rate.progress.unit == "tokens" and rate.progress.total > _QUICK_WINDOW
    if many_tokens and (rate.seconds_left or 0) > _LONG_WAIT_SECONDS:
        advice = f"To use only the matching passages: esc, /set window {_QUICK_WINDOW}, then /retry"
        return progress_line(rate), plain(advice, MUTED)
    return (progress_line(rate),)


def hints(entries: Iterable[tuple[str, str, str]], width: int) -> Content:
    """As many entries as fit. Each is a key, its label and the action that a click runs."""
    line = Content()
    for key, label, action in entries:
        hint = button(key, action, style="bold $text-primary") + button(f" {label}", action)
        if key and line.cell_length + hint.cell_length <= width:
            line += hint + "  "
    return line.rstrip()
