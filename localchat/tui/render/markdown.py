"""Markdown as models write it: HTML and single newlines are kept, and links are shown but never followed."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from textual.content import Content

from localchat.tui.render.lines import FAINT, MUTED, Line, indent, plain, wrap
from localchat.tui.render.table import table_lines

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode as Node

_INLINE_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline", "image": "underline"}
_MAX_DEPTH = 24
_CODE = ("fence", "code_block")


class StreamedMarkdown:
    """Lays out a growing text. Blocks that more text cannot change are laid out once."""

    def __init__(self) -> None:
        self._width = 0
        self._settled_text = ""
        self._settled: list[Line] = []

    def lines(self, text: str, width: int) -> list[Line]:
        text = _unix_lines(text)
        if width != self._width or not text.startswith(self._settled_text):
            self._width, self._settled_text, self._settled = width, "", []
        tail = text[len(self._settled_text) :]
        blocks = _parse(tail)
        # A block can still swallow the next one while that one's first lines are unfinished.
        rows = tail.split("\n")
        starts = [block.map[0] if block.map else 0 for block in blocks]
        ready = max((index for index, start in enumerate(starts) if _is_boundary(rows, start)), default=0)
        if ready:
            self._settled = [*self._settled, *_blocks(blocks[:ready], width), Line()]
            self._settled_text += "\n".join(rows[: starts[ready]]) + "\n"
        return self._settled + _blocks(blocks[ready:], width)


def code_blocks(text: str) -> list[tuple[str, str]]:
    """The label and the code of each block."""
    nodes = (node for block in _parse(_unix_lines(text)) for node in block.walk())
    return [(node.info.strip(), node.content.removesuffix("\n")) for node in nodes if node.type in _CODE]


def _unix_lines(text: str) -> str:
    return text.replace("\r", "")


def _is_boundary(rows: list[str], start: int) -> bool:
    return 0 < start < len(rows) - 1 and not rows[start - 1].strip()


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # not needed until there is a reply to show

    parser = MarkdownIt("js-default").disable(["reference", "entity"])
    parser.normalizeLink = parser.normalizeLinkText = str  # type: ignore[method-assign, assignment]
    return parser


def _parse(text: str) -> "list[Node]":
    """Text that is nested deeper than anyone means it is shown as it is: the parser would drop it, or overflow."""
    from markdown_it.token import Token
    from markdown_it.tree import SyntaxTreeNode

    tokens = _parser().parse(text)
    if any(part.level > _MAX_DEPTH for token in tokens for part in (token, *(token.children or ()))):
        tokens = [Token("text", "", 0, content=text)]
    return SyntaxTreeNode(tokens).children


def _blocks(nodes: "Sequence[Node]", width: int, tight: bool = False) -> list[Line]:
    lines: list[Line] = []
    for index, node in enumerate(nodes):
        if index and not tight:
            lines.append(Line())
        lines += _block(node, width)
    return lines


def _block(node: "Node", width: int) -> list[Line]:
    match node.type:
        case "fence" | "code_block":
            from localchat.tui.render.code import code_lines  # the highlighter is slow to import

            return code_lines(node.content.removesuffix("\n"), node.info, width)
        case "heading":
            return wrap(_inline(node).stylize_before("bold $text-primary" if node.tag <= "h3" else "bold"), width)
        case "blockquote":
            return indent(_blocks(node.children, width - 2) or [Line()], plain("▎ ", FAINT))
        case "bullet_list" | "ordered_list":
            return list(_items(node, width))
        case "table":
            rows = [row.children for part in node.children for row in part.children]
            aligns = [str(cell.attrs.get("style", "")).removeprefix("text-align:") for cell in rows[0]]
            return table_lines([[_inline(cell).expand_tabs(1) for cell in row] for row in rows], aligns, width)
        case "hr":
            return [Line.of(plain("─" * width, FAINT))]
    return wrap(_inline(node), width)


def _items(node: "Node", width: int) -> Iterator[Line]:
    tight = all(block.hidden for item in node.children for block in item.children if block.type == "paragraph")
    first = int(node.attrs.get("start", 1))
    # Numbers are shown as written, unless the list leaves the counting to us by repeating one.
    repeats = len({item.info for item in node.children}) == 1
    for index, item in enumerate(node.children):
        if index and not tight:
            yield Line()
        mark = "• " if node.type == "bullet_list" else f"{first + index if repeats else item.info}. "
        head, *rest = _blocks(item.children, width - len(mark), tight) or [Line()]
        yield head.behind(plain(mark, "$text-primary"), selectable=True)
        yield from indent(rest, Content(" " * len(mark)))


def _inline(node: "Node") -> Content:
    match node.type:
        case "text" | "text_special":
            return plain(node.content)
        case "softbreak" | "hardbreak":
            return Content("\n")
        case "code_inline":
            return plain(node.content, "$text-accent on $surface")
    inner = Content().join(map(_inline, node.children))
    if node.type == "strong" and node.markup == "__":  # far more often __init__ than bold
        return Content.assemble("__", inner, "__")
    if style := _INLINE_STYLES.get(node.type):
        inner = inner.stylize_before(style)
    if node.type in ("link", "image") and (url := str(node.attrs.get("href") or node.attrs.get("src") or "")):
        return inner if url.removeprefix("mailto:") == inner.plain else inner + plain(f" ({url})", MUTED)
    return inner
