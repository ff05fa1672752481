"""The needle map: one grid for each truncation mode, side by side where the terminal is wide enough."""

import os
import shutil
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from localchat.cli.streams import is_screen

if TYPE_CHECKING:
    from localchat.jobs.needle import Cell

_COLOURS = (167, 173, 179, 143, 71)  # of 256: red through amber to green
_LABEL, _GAP = 9, "   "


def print_heat_map(cells: Sequence["Cell"], window: int) -> None:
    modes = list(dict.fromkeys(cell.truncation for cell in cells))
    lengths, depths = sorted({cell.length for cell in cells}), sorted({cell.depth for cell in cells})
    at = {(cell.truncation, cell.length, cell.depth): cell for cell in cells}
    width = max(5, *(len(_text(cell)) + 1 for cell in cells))
    grid = max(width * len(depths), len("disabled 100%"))
    per_row = max((shutil.get_terminal_size((120, 24)).columns - _LABEL) // (grid + len(_GAP)), 1)
    coloured = is_screen(sys.stdout) and not os.getenv("NO_COLOR")

    def line(label: str, parts: list[str]) -> None:
        padded = (part + " " * (grid - len(click.unstyle(part))) for part in parts)
        click.echo(_GAP.join([label.rjust(_LABEL), *padded]).rstrip(), color=coloured)

    click.echo(f"Facts found, by the text's length and the fact's depth in it. Context window: {window:,} tokens.")
    for start in range(0, len(modes), per_row):
        shown = modes[start : start + per_row]
        click.echo()
        line("", [_title(mode, [cell for cell in cells if cell.truncation == mode]) for mode in shown])
        line("tokens", ["".join(f"{depth}%".center(width) for depth in depths)] * len(shown))
        for length in lengths:
            line(f"{length:,}", ["".join(_styled(at[mode, length, d], width) for d in depths) for mode in shown])
    legend = ["- refused as too long"] * any(cell.refused for cell in cells)
    legend += ["! some trials failed, and count as misses"] * any(cell.failed for cell in cells)
    if legend:
        click.echo(f"\n{'; '.join(legend)}")


def _title(mode: str, cells: list["Cell"]) -> str:
    return f"{click.style(mode, bold=True)} {sum(cell.found for cell in cells) / sum(c.trials for c in cells):.0%}"


def _text(cell: "Cell") -> str:
    return "-" if cell.refused == cell.trials else f"{cell.found}/{cell.trials}{'!' * bool(cell.failed)}"


def _styled(cell: "Cell", width: int) -> str:
    text = _text(cell).center(width)
    if cell.refused == cell.trials:
        return click.style(text, dim=True)
    return click.style(text, fg=16, bg=_COLOURS[round(cell.found / cell.trials * (len(_COLOURS) - 1))])
