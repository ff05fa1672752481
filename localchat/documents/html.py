"""A web page's visible text, as Markdown."""

import re

from bs4 import BeautifulSoup, Tag
from markdownify import ATX, MarkdownConverter

from localchat.documents import notation
from localchat.documents.decoding import decode
from localchat.documents.formats import Parsed

_INVISIBLE = ("script", "style", "template", "noscript", "svg", "annotation", "datalist")
_BLOCKS = (
    *("title", "header", "footer", "nav", "main", "aside", "address", "form", "summary", "details", "figure"),
    *("fieldset", "legend", "center"),
)
_CELLS = ("td", "th")
_MAX_SPAN = 1000
_MATHML = {
    "mfrac": r"\frac{{{0}}}{{{1}}}",
    "mroot": r"\sqrt[{1}]{{{0}}}",
    **dict.fromkeys(("msup", "mover"), "{0}^{{{1}}}"),
    **dict.fromkeys(("msub", "munder"), "{0}_{{{1}}}"),
    **dict.fromkeys(("msubsup", "munderover"), "{0}_{{{1}}}^{{{2}}}"),
}


def parse_html(data: bytes) -> Parsed:
    """A page with no visible text is given as source."""
    source = decode(data)
    return html_text(source) or source, []


def html_text(source: str) -> str:
    page = BeautifulSoup(source, "lxml")
    for element in page.find_all(_INVISIBLE):
        element.extract()
    for element in page.find_all(_BLOCKS):
        element.name = "div"
    for table in filter(_is_layout, page.find_all("table")):
        own = [element for element in table.find_all(("tr", *_CELLS)) if element.find_parent("table") is table]
        for element in (table, *own):
            element.name = "div"
    return re.sub(r"\n{3,}", "\n\n", _PageConverter().convert_soup(page).replace("  \n", "\n")).strip()


class _PageConverter(MarkdownConverter):
    """Adds what markdownify loses: scripts, maths, form values, list labels and cells that span rows."""

    def __init__(self) -> None:
        super().__init__(
            heading_style=ATX,
            escape_asterisks=False,
            escape_underscores=False,
            strip=["a", "b", "strong", "i", "em"],
            wrap=True,  # with no width, this joins the lines of the source
            wrap_width=None,
        )
        self._texts: dict[int, str] = {}  # of cells and list items, by id(): equal tags have equal hashes

    def convert_sup(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        mark = notation.SUPERSCRIPT if el.name == "sup" else notation.SUBSCRIPT
        return notation.script(mark, text, el.next_sibling.get_text() if el.next_sibling else "")

    convert_sub = convert_sup

    def convert_math(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"${_latex(el)}$"

    def convert_img(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return notation.picture(str(el["alt"])) if el.get("alt") else ""

    def convert_input(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        kind = str(el.get("type")).lower()
        if kind in ("checkbox", "radio"):
            return notation.checkbox(el.has_attr("checked"))
        return f" {el['value']} " if el.get("value") and kind not in ("hidden", "password") else ""

    def convert_option(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f" {notation.checkbox(el.has_attr('selected'))} {text.strip()} "

    def convert_td(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        self._texts[id(el)] = text.strip()
        return ""

    convert_th = convert_td

    def convert_tr(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return text

    def convert_table(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        rows = _rows(el)
        grid: list[list[str]] = []
        covered_until: dict[int, int] = {}  # by column
        for number, row in enumerate(rows):
            line: list[str] = []
            grid.append(line)
            for cell in row:
                while covered_until.get(len(line), 0) > number:
                    line.append("")
                for part in range(min(max(_number(cell, "colspan", 1), 1), _MAX_SPAN)):
                    covered_until[len(line)] = number + (_number(cell, "rowspan", 1) or len(rows))
                    line.append("" if part else self._texts.get(id(cell), ""))
        # The text is what lies outside the cells, such as a caption.
        return f"\n\n{text.strip()}\n{notation.table(grid)}\n\n"

    def convert_li(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        if el.parent and el.parent.name == "ol":
            self._texts[id(el)] = text.strip()
            return ""
        return notation.list_item("-", text.strip()) + "\n" if text.strip() else ""

    def convert_ol(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        step = -1 if el.has_attr("reversed") else 1
        number = _number(el, "start", len(el.find_all("li", recursive=False)) if step < 0 else 1)
        lines = []
        for child in el.children:
            if isinstance(child, Tag) and child.name == "li":
                number = _number(child, "value", number)
                label = notation.list_label(str(el.get("type")), number)
                lines.append(notation.list_item(label, self._texts[id(child)]))
                number += step
        if text.strip():  # what is in the list but in none of its items
            lines.append(text.strip())
        return "\n" + "\n".join(lines) + "\n" if "li" in parent_tags else "\n\n" + "\n".join(lines) + "\n\n"


def _rows(table: Tag) -> list[list[Tag]]:
    return [list(row.find_all(_CELLS, recursive=False)) for row in table.find_all("tr")]


def _is_layout(table: Tag) -> bool:
    """Mail and old pages place their paragraphs with tables."""
    if table.get("role") == "presentation" or table.find(("table", "pre")):
        return True
    rows = _rows(table)
    return max(map(len, rows), default=0) < 2 or sum(map(len, rows)) != len(table.find_all(_CELLS))


def _number(element: Tag, attribute: str, default: int) -> int:
    value = str(element.get(attribute)).strip()
    return int(value) if re.fullmatch(r"-?\d{1,9}", value) else default


def _latex(element: Tag) -> str:
    parts = [_latex(child) for child in element.find_all(True, recursive=False)]
    if element.name in _MATHML:
        return _MATHML[element.name].format(*parts, "", "", "")
    text = "".join(parts) or element.get_text().strip()
    return rf"\sqrt{{{text}}}" if element.name == "msqrt" else text + " " * (element.name == "mtd")
