"""A web page's visible text, with its headings, lists, tables and code."""

import re
from html.parser import HTMLParser

from localchat.documents.decoding import decode

_HIDDEN = {"script", "style", "template", "noscript", "svg"}
_HEADINGS = {f"h{level}": "#" * level + " " for level in range(1, 7)}
_PARAGRAPHS = {*_HEADINGS, "title", "p", "pre", "blockquote", "table", "ul", "ol", "dl", "hr", "figure"}
_LINES = {
    *("br", "div", "li", "tr", "dt", "dd", "caption", "figcaption", "option", "summary", "address", "form"),
    *("section", "article", "header", "footer", "nav", "main", "aside"),
}
_PREFIXES = {**_HEADINGS, "li": "- ", "td": " | ", "th": " | "}
# Browsers read these labels as the larger encodings that pages really use.
_SUPERSETS = {"iso-8859-1": "cp1252", "latin1": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932", "utf-16": "utf-8"}


def html_text(data: bytes) -> str:
    """A page with no visible text is given as source."""
    named = re.search(rb"""(?i)(?:charset|encoding)\s*=\s*["']?([\w-]+)""", data[:2048])
    label = named[1].decode().lower() if named else ""
    source = decode(data, _SUPERSETS.get(label, label))
    reader = _PageReader()
    # Padded in place of close(), which takes quadratic time over unclosed tags on some versions of Python.
    reader.feed(source + "\n")
    return "".join(reader.pieces).strip() or source


class _PageReader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._hidden: list[str] = []
        self._verbatim = False
        # Written before the next text.
        self._breaks = 0
        self._prefix = ""
        self._space = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _HIDDEN:
            self._hidden.append(tag)
        elif tag == "img" and (description := dict(attrs).get("alt")):
            self.handle_data(f" {description} ")
        elif not self._hidden:
            self._verbatim |= tag == "pre"
            self._break(tag)
            self._prefix += _PREFIXES.get(tag, "")

    def handle_endtag(self, tag: str) -> None:
        if tag in self._hidden:
            del self._hidden[self._hidden.index(tag) :]
        elif not self._hidden:
            self._verbatim &= tag != "pre"
            if tag in ("li", "tr", *_HEADINGS):
                self._prefix = ""
            self._break(tag)

    def handle_data(self, data: str) -> None:
        if self._hidden:
            return
        text = data if self._verbatim else " ".join(data.split())
        self._space |= data[:1].isspace() and not self._verbatim
        if not text:
            return
        if self._breaks:
            self.pieces.append("\n" * self._breaks + self._prefix.lstrip())
        else:
            self.pieces.append(self._prefix or " " * self._space)
        self.pieces.append(text)
        self._breaks, self._prefix, self._space = 0, "", data[-1].isspace() and not self._verbatim

    def parse_marked_section(self, i: int, report: int = 1) -> int:
        """As browsers do. The inherited method raises on some of what Word and Outlook write."""
        end = self.rawdata.find(">", i)
        return end + 1 if end >= 0 else -1

    def _break(self, tag: str) -> None:
        if "|" not in self._prefix or tag == "tr":  # a cell's first block stays on its row
            self._breaks = max(self._breaks, 2 if tag in _PARAGRAPHS else tag in _LINES)
