"""A table's words, in rows and cells."""

from itertools import pairwise

from localchat.documents.pdf.rules import SLACK, Rule
from localchat.documents.pdf.words import Word

Grid = list[list[list[Word]]]
Span = tuple[float, float]  # left and right
LINE_PITCH = 1.45  # at most, in ems, within a paragraph or a cell


def words_in(grid: Grid) -> list[Word]:
    return [word for row in grid for cell in row for word in cell]


def span_of(words: list[Word]) -> Span:
    return min(word.left for word in words), max(word.right for word in words)


def overlap(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def in_columns(grid: Grid, earlier_tables: list[list[Span]]) -> tuple[Grid, list[Span]]:
    """The grid with the columns that it uses, and where they are.

    One that carries on from a table of the page before gets all of that table's columns: an amount must not move from
    In to Out because nothing was paid out on this page.
    """
    columns = [column for column in zip(*grid, strict=True) if any(column)]
    spans = [span_of([word for cell in column for word in cell]) for column in columns]
    for earlier in reversed(earlier_tables):
        placed = {_place(span, earlier): column for span, column in zip(spans, columns, strict=True)}
        if None not in placed and 1 < len(placed) == len(columns) <= len(earlier):
            empty: tuple[list[Word], ...] = ([],) * len(grid)
            columns, spans = [placed.get(index, empty) for index in range(len(earlier))], earlier
            break
    return [list(row) for row in zip(*columns, strict=True)], spans


def _place(span: Span, columns: list[Span]) -> int | None:
    """The only column that it overlaps, if they are in line at one side or one is within the other."""
    found = [index for index, column in enumerate(columns) if overlap(span, column)]
    if len(found) != 1:
        return None
    left, right = span[0] - columns[found[0]][0], columns[found[0]][1] - span[1]
    return found[0] if min(abs(left), abs(right)) < SLACK or left * right > 0 else None


def lines_of(words: list[Word]) -> list[list[Word]]:
    """From top to bottom, each from left to right."""
    lines: list[list[Word]] = []
    for word in sorted(words, key=lambda word: -word.baseline):
        if not lines or lines[-1][0].baseline - word.baseline > 0.35 * word.size:
            lines.append([])
        lines[-1].append(word)
    return [sorted(line, key=lambda word: word.left) for line in lines]


def unwrapped(grid: Grid, order: dict[Word, int], horizontal: list[Rule]) -> Grid:
    """Joins the lines of a row whose cells wrap."""
    firsts = [next(cell for cell in line if cell)[0] for line in grid]
    drops = [upper.baseline - lower.baseline for upper, lower in pairwise(firsts)]
    places = [[order[word] for cell in line for word in cell] for line in grid]
    # A row is drawn cell by cell, so its lines are mixed in the order. If all lines are, it was drawn by columns.
    mixed = [min(lower) < max(upper) for upper, lower in pairwise(places)]
    rows = grid[:1]
    for line, first, drop, is_mixed in zip(grid[1:], firsts[1:], drops, mixed, strict=True):
        ruled_off = any(0 < rule.at - first.baseline < drop and rule.covers(first.left) for rule in horizontal)
        cells = [cell for cell in line if cell]
        wordy = len(cells) < len(line) and not any(cell[-1].text[-1:].isdigit() for cell in cells)
        runs_on = wordy and (drop < 0.85 * max(drops) or (len(cells) == 1 and first.text[:1].islower()))
        if not ruled_off and drop < LINE_PITCH * first.size and (runs_on or (is_mixed and not all(mixed))):
            rows[-1] = [upper + lower for upper, lower in zip(rows[-1], line, strict=True)]
        else:
            rows.append(line)
    return [[sorted(cell, key=order.__getitem__) for cell in row] for row in rows]
