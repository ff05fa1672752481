"""A page's words and their places, in the order that PDFium reads them."""

import ctypes
import math
from collections.abc import Iterable

import pypdfium2 as pdfium
from msgspec import Struct

_BROKEN_WORD = (0x02, 0xFFFE)  # PDFium's marks for a hyphen that broke a word at a line's end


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
    """A word ends at white space, and wherever the baseline moves."""
    handle, x, y = layer.raw, ctypes.c_double(), ctypes.c_double()
    origin, baseline = (x if rotation % 180 else y), 0.0
    words, codes, before, first = [], list[int](), "", 0
    for index in range(layer.count_chars() + 1):
        code = pdfium.raw.FPDFText_GetUnicode(handle, index)  # 0 past the end
        if is_letter := code > 32 or code in _BROKEN_WORD:
            pdfium.raw.FPDFText_GetCharOrigin(handle, index, x, y)
        if codes and (not is_letter or abs(origin.value - baseline) > 0.3):
            words.append(_word(handle, codes, before, first, rotation))
            codes, before = [], ""
        if is_letter:
            if not codes:
                first, baseline = index, origin.value
            codes.append(code)
        elif code:
            before = "\n" if code == ord("\n") or before == "\n" else " "
    return words


def _word(handle: object, codes: list[int], before: str, first: int, rotation: int) -> Word:
    matrix, box = pdfium.raw.FS_MATRIX(), pdfium.raw.FS_RECTF()
    x, y = ctypes.c_double(), ctypes.c_double()
    edges: list[float] = []
    for index in (first, first + len(codes) - 1):
        pdfium.raw.FPDFText_GetLooseCharBox(handle, index, box)
        edges += shown(box.left, box.bottom, rotation)[0], shown(box.right, box.top, rotation)[0]
    pdfium.raw.FPDFText_GetCharOrigin(handle, first, x, y)
    pdfium.raw.FPDFText_GetMatrix(handle, first, matrix)
    size = abs(pdfium.raw.FPDFText_GetFontSize(handle, first)) * math.hypot(matrix.c, matrix.d)
    across, up = shown(matrix.a, matrix.b, rotation)
    text = "".join(chr(code) for code in codes if code not in _BROKEN_WORD and code < 0x110000)
    if not text.isascii():  # it may hold the halves of surrogate pairs
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    baseline = shown(x.value, y.value, rotation)[1]
    return Word(text, before, min(edges), max(edges), baseline, size or 1, upright=abs(up) < 0.01 * across)
