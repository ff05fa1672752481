"""Tool calls and their results. All of it is plain text: none is read as Markdown or as markup."""

from localchat.chats.records import SavedMessage
from localchat.messages import ToolCall
from localchat.text import plural, tool_label
from localchat.tui.render.lines import (
    FAINT,
    MAX_SHOWN_CHARS,
    MUTED,
    Line,
    button,
    dotted,
    indent,
    one_line,
    plain,
    truncated,
    wrap,
)

_STATUS = {"denied": ("not run", "$text-warning"), "failed": ("failed", "$text-error")}


def call_lines(call: ToolCall, unfolded: bool, width: int) -> list[Line]:
    """Folded, it is one row."""
    head = button(" ".join(f"→ {call.name}".split()), "fold", style="$text-secondary") + " "
    if unfolded:
        return wrap(head + plain(call.arguments[:MAX_SHOWN_CHARS], MUTED), width)
    return [Line.of((head + one_line(call.arguments[: 2 * width], MUTED)).truncate(width, ellipsis=True))]


def result_lines(result: SavedMessage, unfolded: bool, width: int) -> list[Line]:
    """Folded, it is a heading and the start of the text."""
    run, text = result.run, result.content.strip("\n")
    name = " ".join(tool_label(run.server, run.name).split()) if run else "Tool result"
    status = _STATUS.get(run.status if run else "", (plural(len(result.content), "character"), MUTED))
    head = dotted([button(f"{'▾' if unfolded else '▸'} {name}", "fold", style="$text-accent"), plain(*status)])
    if unfolded:
        body = wrap(plain(truncated(text, gap="\n"), MUTED), width - 2)
    else:
        body = [Line.of(one_line(text[: 8 * width], MUTED).truncate(width - 2, ellipsis=True))]
    heading = Line.of(head.truncate(width, ellipsis=True))._replace(end=0)
    return [heading, *indent(body if text else [], plain("│ ", FAINT))]
