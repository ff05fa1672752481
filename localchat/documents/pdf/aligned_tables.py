"""Tables with no borders: lines whose wide gaps fall in the same places."""

import re
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from localchat.documents.pdf.grid import LINE_PITCH, Grid, Span, lines_of, overlap, span_of, unwrapped, words_in
from localchat.documents.pdf.rules import Rule
from localchat.documents.pdf.words import Word

Phrase = list[Word]  # words with no wide gap between them
_GAP = 0.9  # between cells, in ems
_COLUMN_JUMP = 100  # points: text that goes this far back up the page starts a new column
_PROSE_EMS = 9
_MAX_SPACES = 200
_LABEL = re.compile(r"[^\w]|\(?(\d+(\.\d+)*|[a-zA-Z]|[ivx]+)[.)]|\[\d+\]")  # of a list item


def aligned_tables(words: list[Word], horizontal: list[Rule]) -> Iterator[Grid]:
    """A grid of one cell is no table, but text that has been put in order."""
    order = {word: index for index, word in enumerate(words)}
    for flow in _flows([word for word in words if word.upright]):
        lines = [_phrases(line) for line in lines_of(flow)]
        while lines:
            block = _block(lines)
            grid = _arranged(block, order, horizontal)
            # Headings that span columns hide the gaps under them.
            if grid is None and (grid := _arranged(_block(lines[1:]), order, horizontal)):
                block = [lines[0], *_block(lines[1:])]
            if grid:
                yield grid
            del lines[: len(block) or 1]


def _arranged(block: list[list[Phrase]], order: dict[Word, int], horizontal: list[Rule]) -> Grid | None:
    full_rows = sum(len(line) > 1 for line in block)
    spans = _columns(block)
    if full_rows < 2 or len(spans) < 2:
        return None
    grid = [_cells(line, spans) for line in block]
    columns = [[cell for cell in column if cell] for column in zip(*grid, strict=True)]
    words = words_in(grid)
    if not all(columns):
        return None
    if any(_is_prose(one) and _is_prose(other) for one, other in pairwise(columns)):
        in_lines = all(order[upper[-1][-1]] < order[lower[0][0]] for upper, lower in pairwise(block))
        close = median(_drop(upper, lower) for upper, lower in pairwise(block)) < LINE_PITCH * words[0].size
        return [[_column_by_column(columns)]] if in_lines and close and all(map(_is_prose, columns)) else None
    if _is_monospaced(words):
        return [[_spaced(grid)]]
    # The gaps of justified text line up only by chance, and never for long.
    gutter = min(right[0] - left[1] for left, right in pairwise(spans)) / words[0].size
    numeric = any(len(phrase) == 1 and phrase[0].text[-1:].isdigit() for line in block for phrase in line)
    return unwrapped(grid, order, horizontal) if gutter > (0.15 if numeric else 0.5 if full_rows > 2 else 1.5) else None


def _flows(words: list[Word]) -> list[list[Word]]:
    """Keeps the columns of an article apart, so that a table in one is not joined by the text of the other."""
    flows: list[list[Word]] = []
    for index, word in enumerate(words):
        if not index or word.baseline - words[index - 1].baseline > _COLUMN_JUMP:
            flows.append([])
        flows[-1].append(word)
    return flows


def _phrases(line: list[Word]) -> list[Phrase]:
    phrases = [line[:1]]
    for last, word in pairwise(line):
        labelled = word.is_field and last.text.endswith((":", "?"))
        listed = last is line[0] and _LABEL.fullmatch(last.text) and word.left - last.right < 3 * word.size
        apart = word.left - last.right > _GAP * max(last.size, word.size) or (last.is_field and word.is_field)
        if apart and not (labelled or listed):
            phrases.append([])
        phrases[-1].append(word)
    return phrases


def _block(lines: list[list[Phrase]]) -> list[list[Phrase]]:
    """The first lines, for as long as they stay close together and keep to their columns."""
    if not lines or len(lines[0]) < 2:
        return []
    block, columns = lines[:1], _columns(lines[:1])
    for line in lines[1:]:
        if _drop(block[-1], line) > 3.2 * line[0][0].size:
            break
        if len(line) > 1:
            line = [part for phrase in line for part in _parted(phrase, columns)]
        widened = _union([*columns, *map(span_of, line)])
        bridges = any(sum(overlap(span_of(phrase), column) for column in columns) > 1 for phrase in line)
        if bridges or (len(line) == 1 and len(widened) > len(columns)):
            break
        block.append(line)
        columns = widened
    # A last line with one phrase belongs to it only if that carries on a cell, or is not in the first column.
    end = max(index for index, line in enumerate(block) if len(line) > 1) + 1
    while end < len(block):
        phrase, drop = block[end][0], _drop(block[end - 1], block[end])
        if overlap(span_of(phrase), columns[0]):
            if drop > LINE_PITCH * phrase[0].size or not phrase[0].text[:1].islower():
                break
        elif drop > 2.2 * phrase[0].size:
            break
        end += 1
    return block[:end]


def _parted(phrase: Phrase, columns: list[Span]) -> list[Phrase]:
    """A number that is set to the right nearly touches the text of the next cell."""
    parts: list[Phrase] = [[]]
    last = None
    for word in phrase:
        column = next((column for column in columns if overlap(span_of([word]), column)), last)
        if parts[-1] and column != last and (last or (column and abs(word.left - column[0]) < 0.2)):
            parts.append([])
        parts[-1].append(word)
        last = column
    return parts


def _drop(upper: list[Phrase], lower: list[Phrase]) -> float:
    return upper[0][0].baseline - lower[0][0].baseline


def _union(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for left, right in sorted(spans):
        if merged and left < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], right)
        else:
            merged.append((left, right))
    return merged


def _columns(block: list[list[Phrase]]) -> list[Span]:
    """A heading and the cells under it may be aligned so differently that they do not overlap."""
    headings = [span_of(phrase) for line in block[:1] for phrase in line]
    cells = [span_of(phrase) for line in block[1:] for phrase in line]
    spans = _union(headings + cells)
    kinds = "".join(
        "-hcb"[any(overlap(span, one) for one in headings) + 2 * any(overlap(span, one) for one in cells)]
        for span in spans
    )  # each has only a heading, only cells, or both
    return [(spans[pair.start()][0], spans[pair.end() - 1][1]) for pair in re.finditer("hc|ch|.", kinds)]


def _cells(line: list[Phrase], columns: list[Span]) -> list[list[Word]]:
    return [[word for phrase in line if overlap(span_of(phrase), column) for word in phrase] for column in columns]


def _is_prose(column: list[list[Word]]) -> bool:
    """Long lines that run on from each other, as the cells of a table do not."""
    length = median((cell[-1].right - cell[0].left) / cell[0].size for cell in column)
    run_on = sum(cell[0].text[:1].isalpha() and not cell[0].text[:1].isupper() for cell in column[1:])
    sentences = sum(cell[-1].text.endswith((".", ",")) for cell in column)
    return length > _PROSE_EMS and 2 * max(run_on, sentences) >= len(column) - 1


def _is_monospaced(words: list[Word]) -> bool:
    widths = [(word.right - word.left) / len(word.text) for word in words if word.text]
    return max(widths) < 1.08 * min(widths) and any(word.text.isascii() and word.text.isalpha() for word in words)


def _spaced(grid: Grid) -> list[Word]:
    """Code and printouts keep their columns with spaces, as they were typed."""
    words = words_in(grid)
    margin, width = span_of(words)[0], (words[0].right - words[0].left) / max(len(words[0].text), 1) or 1
    for line in lines_of(words):
        for edge, word in zip([margin, *(word.right for word in line)], line, strict=False):
            word.before = "\n" * (word is line[0]) + " " * min(round((word.left - edge) / width), _MAX_SPACES)
    return words


def _column_by_column(columns: list[list[Phrase]]) -> list[Word]:
    """For prose that was drawn a line of each column at a time."""
    lines = [line for column in columns for line in column]
    for line in lines:
        line[0].before = "\n"
    return [word for line in lines for word in line]
