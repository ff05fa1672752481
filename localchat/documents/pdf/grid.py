"""A table's words, in rows and cells."""

from itertools import pairwise

from localchat.documents.pdf.rules import Rule
from localchat.documents.pdf.words import Word

Grid = list[list[list[Word]]]
LINE_PITCH = 1.45  # at most, in ems, within a paragraph or a cell


def words_in(grid: Grid) -> list[Word]:
    return [word for row in grid for cell in row for word in cell]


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
