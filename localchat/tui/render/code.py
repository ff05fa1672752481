"""Code blocks."""

from functools import lru_cache

from pygments.token import Token
from textual.content import Content
from textual.highlight import HighlightTheme, highlight

from localchat.text import printable
from localchat.tui.render.lines import MUTED, Line, button, one_line, panel, plain, spread, wrap
from localchat.tui.render.parsing import quick_to_highlight

_BACKGROUND = "on $surface"
_MAX_HIGHLIGHTED_CHARS = 30_000


class _Colors(HighlightTheme):
    """Calmer than the stock ones, which underline names and flag half-streamed strings as errors."""

    STYLES = {  # noqa: RUF012
        Token.Comment: f"{MUTED} italic",
        Token.Generic.Deleted: "$text-error",
        Token.Generic.Heading: "$text-primary bold",
        Token.Generic.Inserted: "$text-success",
        Token.Generic.Subheading: "$text-primary",
        Token.Keyword: "$text-accent",
        Token.Keyword.Constant: "$text-warning",
        Token.Name.Attribute: "$text-warning",
        Token.Name.Builtin: "$text-secondary",
        Token.Name.Class: "$text-primary bold",
        Token.Name.Decorator: "$text-warning",
        Token.Name.Function: "$text-primary",
        Token.Name.Tag: "$text-primary",
        Token.Name.Variable: "$text-secondary",
        Token.Number: "$text-warning",
        Token.Operator.Word: "$text-accent",
        Token.String: "$text-success",
    }


def code_lines(code: str, info: str, width: int, before: int | None = None) -> list[Line]:
    """For the later part of a block that is split, `before` is the number of its characters that are shown above."""
    language = next(iter(info.split()), "")
    colored = _highlighted(code, language) if (before or 0) < _MAX_HIGHLIGHTED_CHARS else plain(code)
    label, *more = wrap(one_line(info, MUTED), width - 2 - len(" copy"))
    head = Line.of(spread(label.content, button("copy", "copy_text", code), width - 2))
    heads = [line._replace(end=0) for line in (head, *more) if before is None]
    return panel([*heads, *wrap(colored, width - 2), Line()], width, _BACKGROUND)


@lru_cache(maxsize=8)
def _highlighted(code: str, language: str) -> Content:
    # No guessing without a label: it imports every lexer, which takes a second.
    if not language or not quick_to_highlight(code):
        return plain(code)
    colored = highlight(printable(code).expandtabs(4), language=language, theme=_Colors)
    return Content(colored.plain, [span for span in colored.spans if span.style != "$text"])
