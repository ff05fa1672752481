"""The one-line parts of the screen: the model, the gauge, progress and key hints."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from textual.content import Content

from localchat.messages import ModelSpec
from localchat.text import human_size, human_time
from localchat.tui.pace import ProgressRate
from localchat.tui.render.lines import FAINT, MUTED, button, dotted, one_line, plain

_BAR_CELLS = 10
_NEARLY_FULL = 0.75
_LONG_WAIT_SECONDS = 120
_QUICK_WINDOW = 4096


def host_of(model: ModelSpec | None) -> str:
    """Where the text goes, if it leaves this machine."""
    return urlsplit(model.path).netloc if model and model.backend == "remote" else ""


def meter(share: float, color: str, cells: int = _BAR_CELLS) -> Content:
    full = min(cells, max(round(share * cells), share > 0))
    return plain("━" * full, color) + plain("━" * (cells - full), FAINT)


def gauge(used: int, window: int) -> Content:
    if not window:
        return Content()
    color = "$warning" if used / window > _NEARLY_FULL else "$primary"
    return meter(used / window, color) + plain(f" {used:,} / {window:,}", MUTED)


def progress_line(pace: ProgressRate, cells: int = _BAR_CELLS) -> Content:
    progress, seconds_left = pace.progress, pace.seconds_left
    if not progress.total:
        return one_line(f"{progress.phase}…", MUTED)
    share = progress.done / progress.total
    amount = f"{human_size(progress.done)} of {human_size(progress.total)}" if progress.unit == "bytes" else ""
    parts = [f"{share:.0%}", amount, "" if seconds_left is None else f"{human_time(seconds_left)} left", progress.phase]
    return meter(share, "$accent", cells) + " " + dotted(one_line(part, MUTED) for part in parts)


def waiting_lines(pace: ProgressRate | None) -> tuple[Content, ...]:
    """What ends a reply that is not finished."""
    if pace is None:
        return (plain("●", "$accent"),)
    many_tokens = pace.progress.unit == "tokens" and pace.progress.total > _QUICK_WINDOW
    if many_tokens and (pace.seconds_left or 0) > _LONG_WAIT_SECONDS:
        advice = f"To read only what matches: stop, /set window {_QUICK_WINDOW}, /retry"
        return progress_line(pace), plain(advice, MUTED)
    return (progress_line(pace),)


def hints(entries: Iterable[tuple[str, str, str]], width: int) -> Content:
    """As many as fit, of a key, its label and the action that a click runs."""
    line = Content()
    for key, label, action in entries:
        hint = button(key, action, style="bold $text-primary") + button(f" {label}", action)
        if key and line.cell_length + hint.cell_length <= width:
            line += hint + "  "
    return line.rstrip()
