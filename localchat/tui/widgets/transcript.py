"""The messages of the open chat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message

from localchat.chats.records import SavedMessage, Stats
from localchat.tui.actions import Keys, turn_bindings
from localchat.tui.conversation import Conversation
from localchat.tui.render.lines import MUTED, dotted, one_line, plain
from localchat.tui.render.message import MessageBlock, Shown
from localchat.tui.render.notes import ErrorBlock, Queued, Welcome
from localchat.tui.render.status import host_of, waiting_lines
from localchat.tui.widgets.lazy_lines import Block, LazyLines


class Transcript(LazyLines, can_focus=True):
    FOCUS_ON_CLICK = False  # or the typing after a click would be taken for commands
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "step(-1)"),
        Binding("down,j", "step(1)"),
        Binding("home", "step(-1000000000)"),
        Binding("end", "step(1000000000)"),
        *turn_bindings(),
    ]

    @dataclass
    class Pressed(Message):
        action: str
        argument: str
        at: int

    def __init__(self, keys: Keys, conversation: Conversation) -> None:
        super().__init__()
        self.selected: int | None = None  # while it has the focus
        self._keys = keys
        self._conversation = conversation
        self._messages: list[MessageBlock] = []
        self._built_from: tuple[object, ...] = ()
        self._labelled_for: tuple[object, ...] = ()

    def open(self, conversation: Conversation) -> None:
        self._conversation, self._messages, self._built_from = conversation, [], ()
        self.selected, self.following = None, True

    def show(self) -> None:
        """While a reply streams, only its own block is made again."""
        conversation = self._conversation
        live, problem = conversation.live, conversation.problem
        if (conversation.chat, conversation.own) != self._labelled_for:
            self._labelled_for = conversation.chat, conversation.own
            self._label()
        built_from = conversation.branch, conversation.stats, live is None
        if built_from != self._built_from:
            self._built_from = built_from
            self._rebuild([*conversation.branch, live] if live else conversation.branch)
        if live:
            self._change(len(self._messages) - 1, message=live, live=True, waiting=waiting_lines(conversation.pace))
        notes: list[Block] = [Queued(text) for text in conversation.waiting]
        last = conversation.branch[-1] if conversation.branch and not live else None
        if error := str(problem or (last.error if last else "")):
            notes.append(ErrorBlock(self._keys, error))
        if not (self._messages or notes):
            notes.append(Welcome(self._keys, host_of(conversation.model), self.size.height))
        self.set_blocks([*self._messages, *notes])

    def _label(self) -> None:
        chat, settings = self._conversation.chat, self._conversation.settings
        marks = ["system text" * bool(settings.system), "reasoning" * bool(settings.think)]
        if settings.temperature is not None:
            marks.append(f"temperature {settings.temperature:g}")
        self.border_title = one_line(chat.title or "Untitled", "bold") if chat else plain("New chat", MUTED)
        self.border_subtitle = dotted(plain(mark, MUTED) for mark in marks)

    def _rebuild(self, messages: Sequence[SavedMessage]) -> None:
        has_system, stats = bool(self._conversation.settings.system), self._conversation.stats
        shift = _shift(stats, messages, has_system)
        dropped = {index - shift for index in stats.context.dropped} if stats else set()
        first_seen = max(dropped, default=-1) + 1
        del self._messages[len(messages) :]
        if self.selected is not None:
            self.selected = min(self.selected, len(messages) - 1) if messages else None
        for index, message in enumerate(messages):
            shown = Shown(
                message,
                dropped=index in dropped,
                out_of_view=len(dropped) * (index == first_seen),
                quotes=_quotes(message.stats, messages, has_system),
                selected=index == self.selected,
            )
            if index == len(self._messages):
                self._messages.append(MessageBlock(shown))
            else:
                before = self._messages[index].shown
                same = before.live or before.message.id == message.id
                self._messages[index].shown = shown._replace(unfolded=before.unfolded and same)

    def _change(self, index: int, **changes: object) -> None:
        block = self._messages[index]
        block.shown = block.shown._replace(**changes)  # type: ignore[arg-type]

    def fold(self, index: int) -> None:
        self._change(index, unfolded=not self._messages[index].shown.unfolded)
        self.reveal(index)

    def select(self, index: int | None) -> None:
        if self.selected is not None:
            self._change(self.selected, selected=False)
        self.selected = None if index is None or not self._messages else max(0, min(index, len(self._messages) - 1))
        if self.selected is not None:
            self._change(self.selected, selected=True)
        self.arrange_view()

    def action_step(self, step: int) -> None:
        self.select((self.selected or 0) + step)
        if self.selected is not None:
            self.reveal(self.selected)

    def on_focus(self) -> None:
        if self.selected is None:
            self.select(len(self._messages) if self.following else self.block_at(1))

    def on_resize(self) -> None:
        self.show()

    def on_click(self, event: events.Click) -> None:
        if action := event.style.meta.get("action"):
            event.stop()
            at = self.block_at(event.get_content_offset_capture(self).y)
            self.post_message(self.Pressed(action, event.style.meta["argument"], at))


def _shift(stats: Stats | None, messages: Sequence[SavedMessage], has_system: bool) -> int:
    """1 if the request began with a system text. It may have changed since, but a cut starts at a question."""
    shift = int(has_system)
    if stats and stats.dropped_ranges:
        first = stats.dropped_ranges[0][0] - shift
        if first < 0 or (first < len(messages) and messages[first].role != "user" and first + shift > 0):
            return 1 - shift
    return shift


def _quotes(stats: Stats | None, messages: Sequence[SavedMessage], has_system: bool) -> tuple[tuple[int, str], ...]:
    if not (stats and stats.fit.recalled):
        return ()
    indexes = (index - _shift(stats, messages, has_system) for index in stats.fit.recalled)
    recalled = [(index, messages[index]) for index in indexes if 0 <= index < len(messages)]
    return tuple((index, ", ".join(message.files) or message.content) for index, message in recalled)
