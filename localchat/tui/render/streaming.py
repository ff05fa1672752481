"""Parses a growing Markdown text in chunks of bounded size, so that no frame lays out more than one chunk again.

A chunk ends between two blocks. A block that is too large for one is split, and its fence or its table's header is
repeated at the start of the next.
"""

import re
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from localchat.tui.render.parsing import as_written, parse

if TYPE_CHECKING:
    from markdown_it.token import Token

MAX_CHUNK_CHARS = 16_000
MAX_CHUNK_SYMBOLS = 3000
_SYMBOL = re.compile(r"[\n!-/:-@\[-`{-~]")  # any of these may be markup, and the work follows their number


class TextChunk(NamedTuple):
    tokens: "list[Token]"
    continues_code: bool  # its first code block is the rest of the last one before it
    code_goes_on: bool = False
    gap: bool = False  # a blank row follows it


class StreamParser:
    def __init__(self, budget: float = float("inf")) -> None:
        """Once `budget` symbols and parsed elements have been read, the rest of the text is shown as written."""
        self._budget = budget
        self._tail = ""  # what more text may still change
        self._repeated = ""  # the rows that reopen a split block
        self._in_code = self._in_line = False  # what the last chunk ended in

    def feed(self, text: str) -> tuple[list[TextChunk], TextChunk]:
        """The chunks that have become final, and the unfinished one after them."""
        self._tail += text.replace("\r", "")
        final: list[TextChunk] = []
        while True:
            window = _first_window(self._tail)
            full = len(window) < len(self._tail)
            if self._in_line and "\n" in window:
                final.append(self._take_as_written(window.index("\n") + 1))
            elif self._in_line or (self._budget < 0 and not self._in_code):
                if not full:
                    return final, TextChunk(as_written(window), False)
                final.append(self._take_as_written(_last_break(window)))
            else:
                tokens = self._parse(window)
                index, size = self._last_final_block(tokens, window)
                if index:
                    final.append(self._take(size, tokens[:index], gap=True))
                    tokens = tokens[index:]
                elif full:
                    final.append(self._split_block(tokens, window))
                if not full:
                    return final, TextChunk(tokens, self._continues_code(tokens))

    def _parse(self, text: str) -> "list[Token]":
        # Out of its list, a fence may be indented as far as code is.
        return parse(self._repeated + text, indented_code=not self._in_code)

    def _continues_code(self, tokens: "list[Token]") -> bool:
        """A repeated fence may be read as something else, such as a table's header."""
        return self._in_code and next((token.type for token in tokens if not token.nesting), "") == "fence"

    def _take(
        self, size: int, tokens: "list[Token]", gap: bool, repeated: str = "", in_code: bool = False
    ) -> TextChunk:
        chunk = TextChunk(tokens, self._continues_code(tokens), in_code, gap)
        self._budget -= len(_SYMBOL.findall(self._tail, 0, size)) + len(tokens)
        self._tail, self._repeated, self._in_code = self._tail[size:], repeated, in_code
        return chunk

    def _take_as_written(self, size: int) -> TextChunk:
        text = self._tail[:size]
        self._in_line = not text.endswith("\n")
        gap = not self._in_line and self._tail.startswith("\n", size) and self._budget >= 0
        return self._take(size, as_written(text.removesuffix("\n")), gap)

    def _last_final_block(self, tokens: "list[Token]", window: str) -> tuple[int, int]:
        """How many of the tokens, and of the window's characters, more text cannot change."""
        rows = (self._repeated + window).split("\n")
        for index, token in reversed(list(enumerate(tokens))):
            start = token.map[0] if token.map and not token.level else 0
            # A block can still swallow the next one while that one's first lines are unfinished.
            if index and 0 < start < len(rows) - 1 and not rows[start - 1].strip():
                return index, self._offset(rows, start)
        return 0, 0

    def _offset(self, rows: list[str], row: int) -> int:
        return sum(map(len, rows[:row])) + row - len(self._repeated)

    def _split_block(self, tokens: "list[Token]", window: str) -> TextChunk:
        rows = (self._repeated + window).split("\n")
        for token in reversed(tokens):
            is_item = token.type == "list_item_open" and token.level == 1
            if token.map and (is_item or not token.level) and (size := self._offset(rows, token.map[0])) > 0:
                gap = not is_item or not rows[token.map[0] - 1].strip()
                return self._take(size, self._parse(window[:size]), gap)
        size = _last_break(window)
        tokens = self._parse(window[:size])
        if fence := _open_fence(tokens, self._repeated + window[:size]):
            assert fence.map
            return self._take(size, tokens, False, rows[fence.map[0]] + "\n", in_code=True)
        if "\n" not in window[:size]:
            return self._take_as_written(size)
        goes_on = bool(window[size:].partition("\n")[0].strip())
        if tokens and tokens[0].type == "table_open" and goes_on:
            return self._take(size, tokens, True, f"{rows[0]}\n{rows[1]}\n")
        return self._take(size, tokens, gap=bool(tokens) and not goes_on)


def _first_window(text: str) -> str:
    beyond = next(islice(_SYMBOL.finditer(text, 0, MAX_CHUNK_CHARS), MAX_CHUNK_SYMBOLS, None), None)
    return text[: beyond.start() if beyond else MAX_CHUNK_CHARS]


def _last_break(window: str) -> int:
    """Before blank rows if there are some late in it: the highlighter starts afresh, so better outside a string."""
    half = len(window) // 2
    for mark, start in (("\n\n\n", half), ("\n\n", half), ("\n", 0), (" ", half)):
        if (at := window.rfind(mark, start, -1)) >= 0:
            return at + 1
    return len(window)


def _open_fence(tokens: "list[Token]", text: str) -> "Token | None":
    """The code block that `text` ends in, if it has no closing fence."""
    last = next((token for token in reversed(tokens) if token.map), None)
    if not last or not last.map or last.type != "fence":
        return None
    return last if _row_count(last.content) == _row_count(text) - last.map[0] - 1 else None


def _row_count(text: str) -> int:
    return text.count("\n") + bool(text.rpartition("\n")[2])
