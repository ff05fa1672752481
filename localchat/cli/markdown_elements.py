"""Rich's Markdown for a parsed reply, with the elements replaced that would crop, renumber or leave out text."""

from typing import ClassVar, Self

from markdown_it.token import Token
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from localchat.tui.render.parsing import quick_to_highlight
from localchat.tui.render.streaming import TextChunk

_MIN_WIDTH = 8
_COLUMN_GAP = 3


class _Code(markdown.CodeBlock):
    """Its label is in the row of padding above it."""

    label = ""

    @classmethod
    def create(cls, parent: markdown.Markdown, token: Token) -> Self:
        language = next(iter(token.info.split()), "") if quick_to_highlight(token.content) else ""
        code = cls(language or "text", parent.code_theme)
        code.label = "" if token.meta.get("continued") else token.info.strip()
        return code

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Text(f" {self.label}", "dim" if self.label else "")
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme=self.theme, word_wrap=True, padding=(0, 1, 1, 1))


class _BlockQuote(markdown.BlockQuote):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        margin = Segment("▌ ", self.style)
        for line in console.render_lines(self.elements, _narrowed(options, margin), style=self.style) or [[]]:
            yield from _behind(margin, line, options)


class _Item(markdown.ListItem):
    mark = ""

    @classmethod
    def create(cls, parent: markdown.Markdown, token: Token) -> Self:
        item = cls()
        item.mark = f" {token.meta['mark']} "
        return item

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        margin = Segment(
            self.mark, console.get_style(f"markdown.item.{'number' if self.mark[1].isdigit() else 'bullet'}")
        )
        lines = console.render_lines(self.elements, _narrowed(options, margin), style=self.style)
        if not lines or not _has_room(options, margin):
            yield from (margin, Segment.line())
        for line in lines:
            yield from _behind(margin, line, options)
            margin = Segment(" " * len(self.mark))


class _List(markdown.ListElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield from self.items


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        assert self.header and self.header.row
        names = [cell.content for cell in self.header.row.cells]
        rows = [[cell.content for cell in row.cells] for row in self.body.rows] if self.body else []
        needed = (min(max(cell.cell_len for cell in column), _MIN_WIDTH) for column in zip(names, *rows, strict=True))
        if sum(max(cells, 2) + _COLUMN_GAP for cells in needed) > options.max_width:
            yield _as_records(names, rows)
            return
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            for column in table.columns:
                column.overflow = "fold"
            yield table


class ReplyMarkdown(markdown.Markdown):
    elements: ClassVar[dict[str, type[markdown.MarkdownElement]]] = {
        **markdown.Markdown.elements,
        "fence": _Code,
        "code_block": _Code,
        "blockquote_open": _BlockQuote,
        "bullet_list_open": _List,
        "ordered_list_open": _List,
        "list_item_open": _Item,
        "table_open": _Table,
    }

    def __init__(self, chunk: TextChunk) -> None:
        super().__init__("", code_theme="ansi_dark", hyperlinks=False)
        self.parsed = chunk.tokens
        if chunk.continues_code:
            next(token for token in chunk.tokens if token.type == "fence").meta["continued"] = True
        for token in chunk.tokens:
            for child in token.children or ():
                if child.type == "maths":
                    child.type = "text"


def _has_room(options: ConsoleOptions, margin: Segment) -> bool:
    """Text that is nested too deep for the width loses its margin rather than its end."""
    return options.max_width - margin.cell_length >= _MIN_WIDTH


def _narrowed(options: ConsoleOptions, margin: Segment) -> ConsoleOptions:
    return options.update(width=options.max_width - margin.cell_length) if _has_room(options, margin) else options


def _behind(margin: Segment, line: list[Segment], options: ConsoleOptions) -> list[Segment]:
    return [*[margin] * _has_room(options, margin), *line, Segment.line()]


def _as_records(names: list[Text], rows: list[list[Text]]) -> RenderableType:
    return Text("\n\n").join(
        Text("\n").join(Text.assemble((name.plain, "bold"), ": ", cell) for name, cell in zip(names, row, strict=True))
        for row in rows or [[Text()] * len(names)]
    )
