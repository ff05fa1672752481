"""Tables, with cells wrapped to fit."""

from collections.abc import Sequence
from itertools import zip_longest

from textual.content import Content

from localchat.tui.render.lines import FAINT, MIN_WIDTH, Line, plain, wrap

_GAP = 3


def table_lines(rows: Sequence[Sequence[Content]], aligns: Sequence[str], width: int) -> list[Line]:
    """The first row is the header."""
    wanted = [max(cell.cell_length for cell in column) for column in zip(*rows, strict=True)]
    widths = _share(wanted, width - _GAP * (len(wanted) - 1))
    if widths is None:
        return _as_records(rows, width)
    head = _row([cell.stylize("bold") for cell in rows[0]], widths, aligns)
    rule = Line.of(plain("─┼─".join("─" * cells for cells in widths), FAINT))
    return [*head, rule, *(line for row in rows[1:] for line in _row(row, widths, aligns))]


def _share(wanted: list[int], room: int) -> list[int] | None:
    """Narrow the widest columns until all fit, or give up."""
    for cap in range(min(max(*wanted, MIN_WIDTH), room), MIN_WIDTH - 1, -1):
        if sum(widths := [min(cells, cap) for cells in wanted]) <= room:
            return widths
    return None


def _row(cells: Sequence[Content], widths: list[int], aligns: Sequence[str]) -> list[Line]:
    columns = [wrap(cell, width) for cell, width in zip(cells, widths, strict=True)]
    return [
        Line.of(plain(" │ ", FAINT).join(map(_aligned, parts, widths, aligns)))
        for parts in zip_longest(*columns, fillvalue=Line())
    ]


def _aligned(line: Line, width: int, align: str) -> Content:
    spare = width - line.content.cell_length
    left = {"right": spare, "center": spare // 2}.get(align, 0)
    return line.content.pad(left, spare - left)


def _as_records(rows: Sequence[Sequence[Content]], width: int) -> list[Line]:
    lines: list[Line] = []
    for row in rows[1:] or [[Content()] * len(rows[0])]:
        for name, cell in zip(rows[0], row, strict=True):
            lines += wrap(name.stylize("bold") + ": " + cell, width)
        lines.append(Line())
    return lines[:-1]
