"""A page's words and their places, in the order that PDFium reads them."""

import ctypes
import math
import re
from collections.abc import Iterable, Iterator
from functools import partial

import pypdfium2 as pdfium
from msgspec import Struct

# PDFium marks a hyphen that broke a word at a line's end with \x02 or \ufffe. Both are kept in words, and then dropped.
_WORD = re.compile(r"([\x01\x03-\x20]*+)([^\x01\x03-\x20√]+√?|√)")
_DIGITS = re.compile("[0-9]")


class Word(Struct, eq=False):
    """Places are in points, on the page as it is shown, and y grows upward."""

    text: str
    before: str  # what parts it from the previous word: "", " " or "\n"
    left: float
    right: float
    baseline: float
    size: float
    upright: bool = True
    is_field: bool = False

    @property
    def middle(self) -> float:
        return (self.left + self.right) / 2

    def is_level_with(self, other: "Word") -> bool:
        return abs(self.baseline - other.baseline) < 0.5 * max(self.size, other.size)


def joined(words: Iterable[Word]) -> str:
    return "".join(word.before + word.text for word in words).removeprefix(" ").strip("\n")


def shown(x: float, y: float, rotation: int) -> tuple[float, float]:
    """A point of a page that is shown turned clockwise by `rotation` degrees."""
    return ((x, y), (y, -x), (-x, -y), (-y, x))[rotation // 90]


def read_words(layer: pdfium.PdfTextPage, rotation: int) -> list[Word]:
    """A word ends at white space, after a root sign, and wherever the baseline moves."""
    return list(_WordReader(layer, rotation).words())


class _WordReader:
    """Asks PDFium as little as it can, since the calls are most of the time that a page takes."""

    def __init__(self, layer: pdfium.PdfTextPage, rotation: int) -> None:
        self._handle, self._rotation = layer.raw, rotation
        codes = map(partial(pdfium.raw.FPDFText_GetUnicode, layer.raw), range(layer.count_chars()))
        self._text = "".join([chr(code) if 0 < code < 0x110000 else "\ufffe" for code in codes])
        self._box, self._x, self._y = pdfium.raw.FS_RECTF(), ctypes.c_double(), ctypes.c_double()
        self._outline = [ctypes.c_double() for _ in range(4)]
        self._height = (0.0, 0.0)  # the last word's lower and upper edges
        self._style = (0.0, 1.0, True)  # and its baseline, size and uprightness

    def words(self) -> Iterator[Word]:
        for found in _WORD.finditer(self._text):
            before = "\n" if "\n" in found[1] else " " if found[1] else ""
            start, end = found.span(2)
            # There is one rectangle for each text object, and an object has one baseline.
            if end - start > 1 and pdfium.raw.FPDFText_CountRects(self._handle, start, end - start) > 1:
                level = self._baseline(start)
                for index in range(start + 1, end):
                    if abs((baseline := self._baseline(index)) - level) > 0.3:
                        yield self._word(start, index, before)
                        start, level, before = index, baseline, ""
            yield self._word(start, end, before)

    def _word(self, start: int, end: int, before: str) -> Word:
        left, bottom, right, top = self._edges(start)
        last_left, _, last_right, _ = self._edges(end - 1)
        if (bottom, top) != self._height:
            matrix = pdfium.raw.FS_MATRIX()
            pdfium.raw.FPDFText_GetMatrix(self._handle, start, matrix)
            size = abs(pdfium.raw.FPDFText_GetFontSize(self._handle, start)) * math.hypot(matrix.c, matrix.d)
            across, up = shown(matrix.a, matrix.b, self._rotation)
            self._height, self._style = (bottom, top), (self._baseline(start), size or 1, abs(up) < 0.01 * across)
        text = _DIGITS.sub(partial(self._as_drawn, start), self._text[start:end]).replace("\x02", "")
        if not text.isascii():  # it may hold the halves of surrogate pairs
            text = text.replace("\ufffe", "").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return Word(text, before, min(left, last_left), max(right, last_right), *self._style)

    def _as_drawn(self, start: int, digit: re.Match[str]) -> str:
        """Fonts have raised digits of their own, which pass for plain ones in all but their outline."""
        baseline, size, upright = self._style
        left, right, bottom, top = self._outline
        pdfium.raw.FPDFText_GetCharBox(self._handle, start + digit.start(), left, right, bottom, top)
        raised = upright and not self._rotation and 0.25 < (bottom.value - baseline) / size < 0.6
        return "⁰¹²³⁴⁵⁶⁷⁸⁹"[int(digit[0])] if raised and top.value > bottom.value else digit[0]

    def _edges(self, index: int) -> tuple[float, float, float, float]:
        box = self._box
        pdfium.raw.FPDFText_GetLooseCharBox(self._handle, index, box)
        if not self._rotation:
            return box.left, box.bottom, box.right, box.top
        xs, ys = zip(
            shown(box.left, box.bottom, self._rotation), shown(box.right, box.top, self._rotation), strict=True
        )
        return min(xs), min(ys), max(xs), max(ys)

    def _baseline(self, index: int) -> float:
        pdfium.raw.FPDFText_GetCharOrigin(self._handle, index, self._x, self._y)
        return shown(self._x.value, self._y.value, self._rotation)[1]
