"""Markdown to lines. Links are shown but never followed."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from textual.content import Content

from localchat.tui.render.lines import FAINT, MUTED, Line, indent, plain, with_source, wrap
from localchat.tui.render.parsing import parse_blocks
from localchat.tui.render.streaming import StreamParser, TextChunk
from localchat.tui.render.table import table_lines

if TYPE_CHECKING:
    from markdown_it.token import Token
    from markdown_it.tree import SyntaxTreeNode as Node

_INLINE_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
_CODE = ("fence", "code_block")
_MARKUP_BUDGET = 40_000  # for one reply, which bounds the time to open it


class StreamedMarkdown:
    """Lays out a growing text. What more text cannot change is laid out once."""

    def __init__(self) -> None:
        self._restart(0)

    def _restart(self, width: int) -> None:
        self._width, self._text = width, ""
        self._parser = StreamParser(_MARKUP_BUDGET)
        self._final: list[Line] = []
        # A code block that is split over chunks: its code so far, and which row has its copy button.
        self._code, self._code_head = "", 0

    def lines(self, text: str, width: int) -> list[Line]:
        if width != self._width or not text.startswith(self._text):
            self._restart(width)
        final, unfinished = self._parser.feed(text[len(self._text) :])
        self._text = text
        for chunk in final:
            self._add(chunk, self._final)
        lines = self._final.copy()
        self._add(unfinished, lines)
        return lines

    def _add(self, chunk: TextChunk, lines: list[Line]) -> None:
        fences = [token for token in chunk.tokens if token.type == "fence"]
        code = ""
        if chunk.continues_code:
            code = self._code + fences[0].content
            fences[0].meta["before"] = len(self._code)
            lines[self._code_head] = lines[self._code_head].with_argument(code.removesuffix("\n"))
        lines += _blocks(_tree(chunk.tokens), self._width) + [Line()] * chunk.gap
        if chunk.code_goes_on:
            lines.pop()  # the panel's bottom row
            if not chunk.continues_code or len(fences) > 1:
                code = fences[-1].content
                self._code_head = next(at for at in reversed(range(len(lines))) if lines[at].has_button)
            self._code = code


def code_blocks(text: str) -> list[tuple[str, str]]:
    """The label and the code of each block."""
    tokens = parse_blocks(text.replace("\r", ""))
    return [(token.info.strip(), token.content.removesuffix("\n")) for token in tokens if token.type in _CODE]


def _tree(tokens: "list[Token]") -> "list[Node]":
    from markdown_it.tree import SyntaxTreeNode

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

            return code_lines(node.content.removesuffix("\n"), node.info, width, node.meta.get("before"))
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
    for index, item in enumerate(node.children):
        if index and not tight:
            yield Line()
        mark = item.meta["mark"] + " "
        head, *rest = _blocks(item.children, width - len(mark), tight) or [Line()]
        yield head.behind(plain(mark, "$text-primary"), selectable=True)
        yield from indent(rest, Content(" " * len(mark)))


def _inline(node: "Node") -> Content:
    match node.type:
        case "text":
            return plain(node.content)
        case "maths":
            return with_source(plain(node.content), node.meta["source"])
        case "hardbreak":
            return Content("\n")
        case "code_inline":
            return plain(node.content, "$text-accent on $surface")
    inner = Content().join(map(_inline, node.children))
    if style := _INLINE_STYLES.get(node.type):
        inner = inner.stylize_before(style)
    if url := str(node.attrs.get("href", "")):
        return inner if url.removeprefix("mailto:") == inner.plain else inner + plain(f" ({url})", MUTED)
    return inner
