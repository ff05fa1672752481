"""One message of the transcript."""

from typing import NamedTuple

from textual.content import Content

from localchat.chats.records import SavedMessage
from localchat.text import plural, short_name
from localchat.tui.render.diff import rewrite_lines
from localchat.tui.render.lines import (
    FAINT,
    MUTED,
    Line,
    button,
    dotted,
    indent,
    one_line,
    panel,
    plain,
    spread,
    truncated,
    wrap,
)
from localchat.tui.render.markdown import StreamedMarkdown
from localchat.tui.render.pictures import ThumbnailSource, image_lines
from localchat.tui.render.tool_calls import call_lines, result_lines
from localchat.tui.sources import Citation

_FOLDED_LINES = 10
_FOLDED_CHARS = 2000
_QUOTE_CHARS = 200
_SHOWN_SOURCES = 3
_STATUS = {"partial": "unfinished", "stopped": "stopped", "failed": "failed"}


class MessageView(NamedTuple):
    """Everything that decides how a message looks."""

    message: SavedMessage
    live: bool = False
    waiting: tuple[Content, ...] = ()
    dropped: bool = False
    dropped_before: int = 0  # on the first message after the cut: how many were dropped
    images_before: int = 0  # and how many images those had
    lost_images: bool = False  # whether to say that this reply's prompt left some out
    sources: tuple[Citation, ...] = ()
    # For a reply that was saved without its sources: the index and the text of each message that it recalled.
    quotes: tuple[tuple[int, str], ...] = ()
    attaching: tuple[SavedMessage, ...] = ()  # the questions before a reply that have files
    is_last: bool = False
    unfolded: bool = False
    selected: bool = False


class MessageBlock:
    def __init__(self, view: MessageView, thumbnails: ThumbnailSource | None = None) -> None:
        self.view = view
        self._thumbnails = thumbnails
        self._markdown = StreamedMarkdown()
        self._layout_key: tuple[MessageView, int, int] | None = None
        self._lines: list[Line] = []

    def lines(self, width: int) -> list[Line]:
        made = self._thumbnails.made if self._thumbnails and self.view.message.images else 0
        if self._layout_key != (self.view, width, made):
            self._layout_key = self.view, width, made
            self._lines = self._lay_out(width - 1)
        return self._lines

    def _lay_out(self, width: int) -> list[Line]:
        view = self.view
        is_result = view.message.role == "tool"
        images = image_lines(view.message.images, view.unfolded, width - 4, self._thumbnails)
        if view.message.role == "assistant" or is_result:
            body = result_lines(view.message, view.unfolded, width - 4) if is_result else self._reply(width - 4)
            body = indent([*body, *images], plain(" ▎ ", "$accent") if view.selected else Content("   "))
        else:
            color = "$accent" if view.selected else "$foreground" if view.dropped else "$primary"
            body = panel(_question(view, images, width - 4), width - 2, f"on {color} {20 if view.selected else 10}%")
            body = indent(body, " " + plain("▎", f"{color} on {color} {20 if view.selected else 10}%"))
        return [*[Line()] * (not is_result), *_divider(view.dropped_before, view.images_before, width), *body]

    def _reply(self, width: int) -> list[Line]:
        view, message = self.view, self.view.message
        lines = _reasoning(view, width)
        if text := message.content.strip("\n"):
            lines += self._markdown.lines(truncated(text), width)
        for call in message.tool_calls:
            lines += call_lines(call, view.unfolded, width)
        if view.live:
            return [*lines, *(_decoration(row, width) for row in view.waiting)]
        if message.tool_calls and message.status == "done":  # the turn goes on, and its last reply has the rest
            return [*lines, *(_decoration(row, width) for row in [_branches(message)] if row)]
        lines += rewrite_lines(message, view.attaching, width) if view.attaching else []
        return [*lines, *_notices(view, width), _decoration(_footer(message, view.is_last, width), width)]


def _decoration(content: Content, width: int) -> Line:
    """One row that the mouse does not select."""
    return Line.of(content.truncate(width, ellipsis=True))._replace(end=0)


def _divider(dropped: int, images: int, width: int) -> list[Line]:
    if not dropped:
        return []
    lost = plural(dropped, "earlier message") + f" and {plural(images, 'image')}" * bool(images)
    label = f" The context window starts here · {lost} dropped "
    return [_decoration(" " + plain(label.center(width - 1, "─"), "$text-warning"), width), Line()]


def _question(view: MessageView, images: list[Line], width: int) -> list[Line]:
    message, text = view.message, view.message.shown.strip("\n")
    start = truncated(text) if view.unfolded else text[:_FOLDED_CHARS]
    lines = wrap(plain(start, MUTED if view.dropped else ""), width) if text else []
    notes = [one_line(f"+ {name}", "$text-secondary") for name in message.text_files]
    if len(lines) > _FOLDED_LINES or len(text) > _FOLDED_CHARS:
        lines = lines if view.unfolded else lines[:_FOLDED_LINES]
        notes.append(button("▾ fold" if view.unfolded else f"▸ show all {len(text):,} characters", "fold"))
    if not message.files and (piped := len(message.content) - len(message.shown)):
        notes.append(plain(f"+ {plural(piped, 'character')} of input", "$text-secondary"))
    if message.role != "user":
        notes.append(plain(message.role, MUTED))
    if message.pinned:
        notes.append(button("◆ pinned", "pin", style="$text-warning"))
    lines += images
    if marks := dotted([*notes, _branches(message)]):
        lines += [line._replace(end=0) for line in wrap(marks, width)]
    return lines or [Line()]


def _reasoning(view: MessageView, width: int) -> list[Line]:
    message = view.message
    if not (thoughts := message.reasoning.strip()):
        return []
    thinking = view.live and not (message.content or message.tool_calls)
    label = f"{'▾' if view.unfolded else '▸'} {'Thinking…' if thinking else 'Reasoning'}"
    head = dotted([button(label, "fold", style="$text-accent"), plain(plural(len(thoughts.split()), "word"), MUTED)])
    text = truncated(thoughts) if view.unfolded else " ".join(thoughts[-width // 2 :].split()) * thinking
    body = indent(wrap(plain(text, f"{MUTED} italic"), width - 2), plain("│ ", FAINT)) if text else []
    return [_decoration(head, width), *body, *[Line()] * bool(message.content)]


def _sources(sources: tuple[Citation, ...], width: int) -> list[Line]:
    shown = sources if len(sources) <= _SHOWN_SOURCES + 1 else sources[:_SHOWN_SOURCES]  # no row says "1 more"
    rows = [
        button(" ".join(f"[{number}] {source.label}".split()), "sources", str(number), "$text-secondary")
        + button("  " + " ".join(source.text[:_QUOTE_CHARS].split()), "sources", str(number), f"{MUTED} italic")
        for number, source in enumerate(shown, 1)
    ]
    if more := len(sources) - len(shown):
        rows.append(button(f"▸ {more} more sources", "sources"))
    return [_decoration(row, width) for row in rows]


def _notices(view: MessageView, width: int) -> list[Line]:
    lines = _sources(view.sources, width)
    lines += [
        _decoration(
            button("↑ recalled ", "reveal", str(index), "$text-secondary")
            + button(" ".join(text[:_QUOTE_CHARS].split()), "reveal", str(index), f"{MUTED} italic"),
            width,
        )
        for index, text in view.quotes
    ]
    stats = view.message.stats
    if stats and (stats.fit.shortened or view.lost_images):
        lines += wrap(plain(stats.context.describe(), "$text-warning"), width)
    if stats and stats.timings and stats.timings.why:
        lines += wrap(plain(f"Took longer: {'; '.join(stats.timings.why)}.", MUTED), width)
    return lines


def _footer(message: SavedMessage, is_last: bool, width: int) -> Content:
    stats, facts = message.stats, []
    if stats and stats.timings and stats.usage and stats.engine:
        first_token = stats.timings.fit_s + stats.timings.queue_s + stats.timings.prompt_s
        facts = [
            f"{stats.timings.reply_tok_s:.1f} tok/s" if stats.timings.reply_tok_s else "",
            plural(stats.usage.completion_tokens, "token"),
            f"first in {first_token:.1f} s",
            short_name(stats.engine.model),
        ]
    ending = _STATUS.get(message.status, "")
    if stats and stats.finish_reason == "length":
        ending = "ended: it kept repeating" if stats.looped else "cut at the token limit"
    left = [_branches(message), plain(ending, "$text-warning")]
    right = button("copy", "copy") + "  " + button("retry", "retry")
    if is_last and message.can_continue:
        right = button("continue", "continue", style="$text-primary") + "  " + right
    for fact in facts:
        if dotted(left).cell_length + len(fact) + 4 < width - right.cell_length:
            left.append(one_line(fact, MUTED))
    return spread(dotted(left), right, width)


def _branches(message: SavedMessage) -> Content:
    if len(message.siblings) < 2:
        return Content()
    place = plain(f"{message.siblings.index(message.id) + 1}/{len(message.siblings)}", "$text-primary")
    return button("‹ ", "previous", style="$text-primary") + place + button(" ›", "next", style="$text-primary")
