"""Tables with borders: rules that cross each other give the rows and the columns."""

from bisect import bisect
from collections.abc import Iterator

from localchat.documents.pdf.grid import Grid, lines_of, unwrapped
from localchat.documents.pdf.rules import SLACK, Rule
from localchat.documents.pdf.words import Word


def ruled_tables(words: list[Word], horizontal: list[Rule], vertical: list[Rule]) -> Iterator[Grid]:
    order = {word: index for index, word in enumerate(words)}
    for across, down in _lattices(horizontal, vertical):
        # A table may be open at its sides, or at the end of a page.
        xs = _edges(down, across)
        ys = _edges(across, down)
        if len(xs) < 3 or len(ys) < 3:
            continue
        grid: Grid = [[[] for _ in xs[1:]] for _ in ys[1:]]
        inside = {word for word in words if xs[0] < word.middle < xs[-1] and ys[0] < _center(word) < ys[-1]}
        for word in filter(inside.__contains__, words):
            # A merged cell lacks the rules that would divide it, and its text goes to its top left.
            left = max(
                (rule.at for rule in down if rule.at < word.middle and rule.covers(_center(word))), default=xs[0]
            )
            top = min(
                (rule.at for rule in across if rule.at > _center(word) and rule.covers(word.middle)), default=ys[-1]
            )
            grid[len(ys) - bisect(ys, top)][bisect(xs, left) - 1].append(word)
        if sum(sum(map(bool, row)) > 1 for row in grid) and sum(map(any, grid)) > 1:
            yield [part for row in grid for part in _unruled_rows(row, order)]
            words = [word for word in words if word not in inside]


def _center(word: Word) -> float:
    return word.baseline + 0.3 * word.size


def _lattices(horizontal: list[Rule], vertical: list[Rule]) -> list[tuple[list[Rule], list[Rule]]]:
    """Each set of rules that touch one another."""
    lattices: list[tuple[set[Rule], list[Rule]]] = []
    for upright in vertical:
        across, down = {rule for rule in horizontal if rule.covers(upright.at) and upright.covers(rule.at)}, [upright]
        for other in [lattice for lattice in lattices if lattice[0] & across]:
            lattices.remove(other)
            across, down = across | other[0], down + other[1]
        if across:
            lattices.append((across, down))
    return [(list(across), down) for across, down in lattices]


def _edges(rules: list[Rule], crossing: list[Rule]) -> list[float]:
    places = sorted({rule.at for rule in rules})
    start, end = min(rule.start for rule in crossing), max(rule.end for rule in crossing)
    return [start] * (start < places[0] - 2 * SLACK) + places + [end] * (end > places[-1] + 2 * SLACK)


def _unruled_rows(row: list[list[Word]], order: dict[Word, int]) -> Grid:
    """A statement may rule only its columns. Unlike wrapped text, it then has several lines that are just a number."""
    lines = lines_of([word for cell in row for word in cell])
    amounts = max(sum(len(line) == 1 and line[0].text[-1:].isdigit() for line in lines_of(cell)) for cell in row)
    if len(lines) < 3 or amounts < 2 or 2 * sum(len(lines_of(cell)) > 1 for cell in row) <= len(row):
        return [row]
    return unwrapped([[[word for word in cell if word in line] for cell in row] for line in lines], order, [])
