"""anydoc's document model as text. Its own Markdown escapes what people wrote, such as C:\\dir and $5."""

from collections.abc import Iterable

import anydoc

from localchat.documents import notation

_LIST_STYLES = {"decimal": "1", "lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}


class OfficeRenderer:
    def __init__(self, document: anydoc.Document, quote_label: str = ">") -> None:
        self._document = document
        self._quote_label = quote_label
        self._note_marks: dict[str | None, str] = {}
        for kind in ("footnote", "endnote"):
            notes = (note for note in document.notes if note.kind == kind)
            self._note_marks |= {note.id: f"[{kind} {number}]" for number, note in enumerate(notes, 1)}

    def text(self) -> str:
        notes = [f"{self._note_marks[note.id]} {self.blocks(note.blocks)}" for note in self._document.notes]
        return "\n\n".join([self.blocks(self._document.blocks), *notes]).strip()

    def blocks(self, blocks: Iterable[anydoc.Block], separator: str = "\n\n") -> str:
        return separator.join(filter(None, map(self._block, blocks)))

    def inlines(self, inlines: Iterable[anydoc.Inline] | None) -> str:
        return "".join(map(self._inline, inlines or ()))

    def _block(self, block: anydoc.Block) -> str:
        if block.list:
            return self._list(block.list)
        if block.table:
            return self._table(block.table)
        if block.kind == "math":
            return f"$${block.text}$$"
        if block.kind == "code_block":
            return f"```\n{block.text}\n```"
        if block.kind == "block_quote":
            return notation.list_item(self._quote_label, self.blocks(block.blocks or (), "\n"))
        text = self.inlines(block.content).strip()
        return f"{'#' * block.level} {text}" if text and block.level else text

    def _list(self, source: anydoc.List) -> str:
        lines = []
        for number, item in enumerate(source.items, source.start):
            style = _LIST_STYLES.get(source.marker)
            label = item.marker_label or (notation.list_label(style, number) if style else "-")
            text = self.blocks(item.blocks, "\n")
            if item.blocks and item.blocks[0].list:  # a level was skipped, and no item of it is shown
                lines.append(notation.list_item(" ", text))
            elif text:
                lines.append(notation.list_item(label, text))
        return "\n".join(lines)

    def _table(self, source: anydoc.Table) -> str:
        rows = [[self.blocks(slot.cell.blocks) if slot.cell else "" for slot in row] for row in source.grid]
        is_frame = all(len(row) == 1 for row in rows) and any("\n\n" in row[0] for row in rows)
        if source.kind == "layout" or is_frame:
            return "\n\n".join(cell for row in rows for cell in row if cell)
        return notation.table(rows)

    def _inline(self, inline: anydoc.Inline) -> str:
        match inline.kind:
            case "text":
                text = inline.text or ""
                return f"~~{text}~~" if inline.style and inline.style.strike and text.strip() else text
            case "link":
                return self.inlines(inline.content)
            case "image":
                return notation.picture(inline.alt) if inline.alt else ""
            case "note_ref":
                return self._note_marks.get(inline.note_id, "")
            case "line_break":
                return "\n"
            case "math":
                return f"${inline.text}$"
            case "checkbox":
                return notation.checkbox(bool(inline.checked))
        return ""
