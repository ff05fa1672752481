"""The straight lines drawn on a page: the borders of tables, and the bars of fractions."""

import ctypes
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import pypdfium2 as pdfium

from localchat.documents.pdf.words import shown

SLACK = 2.0  # points, by which lines may miss each other
_MAX_OBJECTS = 20_000
_MAX_RULES = 2000  # more is a drawing
Point = tuple[float, float]


class Rule(NamedTuple):
    at: float  # y of a horizontal rule, x of a vertical one
    start: float
    end: float

    def covers(self, place: float) -> bool:
        return self.start - SLACK <= place <= self.end + SLACK


def read_rules(page: pdfium.PdfPage, rotation: int) -> tuple[list[Rule], list[Rule]]:
    """The horizontal and the vertical ones."""
    horizontal, vertical = [], []
    for path in islice(page.get_objects([pdfium.raw.FPDF_PAGEOBJ_PATH]), _MAX_OBJECTS):
        for (x1, y1), (x2, y2) in _lines(path, rotation):
            if abs(y1 - y2) < 0.5 and abs(x1 - x2) > SLACK:
                horizontal.append(Rule(y1, min(x1, x2), max(x1, x2)))
            elif abs(x1 - x2) < 0.5 and abs(y1 - y2) > SLACK:
                vertical.append(Rule(x1, min(y1, y2), max(y1, y2)))
    horizontal, vertical = _merged(horizontal), _merged(vertical)
    return (horizontal, vertical) if len(horizontal) + len(vertical) <= _MAX_RULES else ([], [])


def _lines(path: pdfium.PdfObject, rotation: int) -> Iterator[tuple[Point, Point]]:
    """Of a stroked path, or of thin filled boxes, which is how Word draws borders. A wide box is only shading."""
    fill, stroked = ctypes.c_int(), ctypes.c_int()
    pdfium.raw.FPDFPath_GetDrawMode(path.raw, fill, stroked)
    matrix, container = path.get_matrix(), path.container
    while container:
        matrix, container = matrix.multiply(container.get_matrix()), container.container
    x, y = ctypes.c_float(), ctypes.c_float()
    figures: list[list[tuple[Point, int]]] = []
    for index in range(min(pdfium.raw.FPDFPath_CountSegments(path.raw), 5 * _MAX_RULES)):
        segment = pdfium.raw.FPDFPath_GetPathSegment(path.raw, index)
        pdfium.raw.FPDFPathSegment_GetPoint(segment, x, y)
        kind = pdfium.raw.FPDFPathSegment_GetType(segment)
        if kind == pdfium.raw.FPDF_SEGMENT_MOVETO or not figures:
            figures.append([])
        across, up = matrix.on_point(x.value, y.value)
        figures[-1].append((shown(across, up, rotation), kind))
    for figure in figures:
        xs, ys = zip(*(point for point, _ in figure), strict=True)
        if stroked.value or min(max(xs) - min(xs), max(ys) - min(ys)) <= SLACK:
            for (start, _), (end, kind) in pairwise(figure):
                if kind == pdfium.raw.FPDF_SEGMENT_LINETO:
                    yield start, end


def _merged(rules: list[Rule]) -> list[Rule]:
    """Rules that continue or double each other become one, and those that are nearly in line get the same place."""
    aligned: list[Rule] = []
    for rule in sorted(rules):
        aligned.append(rule._replace(at=aligned[-1].at) if aligned and rule.at - aligned[-1].at <= SLACK else rule)
    merged: list[Rule] = []
    for rule in sorted(aligned):
        if merged and merged[-1].at == rule.at and merged[-1].covers(rule.start):
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, rule.end))
        else:
            merged.append(rule)
    return merged
