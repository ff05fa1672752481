"""A PDF's text, page by page."""

from collections.abc import Iterator
from contextlib import closing

import pypdfium2 as pdfium

from localchat.documents import notation
from localchat.documents.errors import UnreadableError
from localchat.documents.pdf.aligned_tables import aligned_tables
from localchat.documents.pdf.forms import opened_form, with_fields
from localchat.documents.pdf.grid import Grid, Span, in_columns, words_in
from localchat.documents.pdf.maths import with_fractions, with_roots, with_scripts
from localchat.documents.pdf.ruled_tables import ruled_tables
from localchat.documents.pdf.rules import Rule, read_rules
from localchat.documents.pdf.words import Word, joined, read_words

_LOCKED = (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)


def parse_pdf(data: bytes) -> tuple[list[str], list[str]]:
    """The text of each page, and notes."""
    try:
        with closing(pdfium.PdfDocument(data)) as pdf, opened_form(pdf) as form:
            pages = list(_page_texts(pdf, form))
            dynamic = pdf.get_formtype() == pdfium.raw.FORMTYPE_XFA_FULL
    except pdfium.PdfiumError as error:
        if error.err_code in _LOCKED:
            raise UnreadableError("this PDF is locked with a password", "Save a copy without one.") from None
        raise UnreadableError("this PDF is damaged", "Export or download it again.") from None
    return pages, ["left out its XFA form; to include it, print it to a new PDF"] * dynamic


def _page_texts(pdf: pdfium.PdfDocument, form: object) -> Iterator[str]:
    columns: list[list[Span]] = []  # of each table on the page before
    for page in pdf:
        with closing(page), closing(page.get_textpage()) as layer:
            rotation = page.get_rotation()
            horizontal, vertical = read_rules(page, rotation)
            words = with_fractions(with_roots(read_words(layer, rotation), horizontal), horizontal)
            words = with_fields(with_scripts(words), page, form, rotation)
        tables = [in_columns(grid, columns) for grid in _tables(words, horizontal, vertical)]
        columns = [spans for _, spans in tables]
        yield _page_text(words, [grid for grid, _ in tables])


def _tables(words: list[Word], horizontal: list[Rule], vertical: list[Rule]) -> list[Grid]:
    tables = list(ruled_tables(words, horizontal, vertical))
    ruled = {word for grid in tables for word in words_in(grid)}
    return [*tables, *aligned_tables([word for word in words if word not in ruled], horizontal)]


def _page_text(words: list[Word], tables: list[Grid]) -> str:
    """PDFium's own text, with each table in the place of its first word."""
    table_of = {word: index for index, grid in enumerate(tables) for word in words_in(grid)}
    unwritten = dict(enumerate(tables))
    prose: list[Word] = []
    texts: list[str] = []
    for word in words:
        if word not in table_of:
            prose.append(word)
        elif grid := unwritten.pop(table_of[word], None):
            texts += joined(prose), _grid_text(grid)
            prose = []
    return "\n\n".join(filter(None, [*texts, joined(prose)]))


def _grid_text(grid: Grid) -> str:
    rows = [[joined(cell) for cell in row] for row in grid]
    return notation.table(rows, empty_columns=True) if len(rows[0]) > 1 else rows[0][0]
