"""The messages of the open chat."""

from collections.abc import Sequence
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType

from localchat.chats.records import Chat, SavedMessage, Stats
from localchat.config import Settings
from localchat.session import marks
from localchat.session.state import host_of
from localchat.tui.actions import Keys, Perform, turn_bindings
from localchat.tui.render.lines import MUTED, dotted, one_line, plain
from localchat.tui.render.message import MessageBlock, MessageView
from localchat.tui.render.notes import ErrorBlock, Queued, Running, Welcome
from localchat.tui.render.status import waiting_lines
from localchat.tui.sources import Titles, citations
from localchat.tui.thumbnails import Thumbnails
from localchat.tui.view import ChatView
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

    def __init__(self, keys: Keys) -> None:
        super().__init__()
        self.selected: int | None = None  # while it has the focus
        self._keys = keys
        self._chat_view: ChatView | None = None
        self._messages: list[MessageBlock] = []
        self._thumbnails: Thumbnails | None = None  # of this chat, if the terminal has the colours for them
        self._built_from: tuple[object, ...] = ()
        self._labelled_for: tuple[object, ...] = ()

    def show(self, view: ChatView) -> None:
        """While a reply streams, only its own block is made again."""
        if self._chat_view and self._chat_view.key is not view.key:
            self._messages, self._built_from, self.selected, self.following = [], (), None, True
        if self._chat_view is None or self._chat_view.key is not view.key:
            self._close_thumbnails()
            has_colors = not self.app.no_color and self.app.console.color_system in ("truecolor", "256")
            self._thumbnails = Thumbnails(view.image_data, self.arrange_view) if has_colors else None
        self._chat_view, state = view, view.state
        if (state.chat, state.saved_settings) != self._labelled_for:
            self._labelled_for = state.chat, state.saved_settings
            self._label(state.chat, view.settings)
        if (built_from := (state.branch, state.stats, state.streaming is None, view.titles)) != self._built_from:
            self._built_from = built_from
            self._rebuild(state.messages, state.stats, bool(view.settings.system), view.titles)
        if state.streaming:
            waiting = waiting_lines(view.progress, view.activity)
            self._change(len(self._messages) - 1, message=state.streaming, live=True, waiting=waiting)
        notes: list[Block] = [Running(view.activity)] if view.activity and not state.streaming else []
        notes += [Queued(text) for text in view.queued]
        last = state.branch[-1] if state.branch and not state.streaming else None
        if error := str(state.error or (last.error if last else "")):
            notes.append(ErrorBlock(self._keys, error))
        if not (self._messages or notes):
            notes.append(Welcome(self._keys, host_of(state.model), self.size.height))
        self.set_blocks([*self._messages, *notes])

    def _close_thumbnails(self) -> None:
        if self._thumbnails:
            self._thumbnails.close()

    def on_unmount(self) -> None:
        self._close_thumbnails()

    def _label(self, chat: Chat | None, settings: Settings) -> None:
        labels = ["system prompt" * bool(settings.system), "reasoning" * bool(settings.think)]
        if settings.temperature is not None:
            labels.append(f"temperature {settings.temperature:g}")
        self.border_title = one_line(chat.title or "Untitled", "bold") if chat else plain("New chat", MUTED)
        self.border_subtitle = dotted(plain(label, MUTED) for label in labels)

    def _rebuild(
        self, messages: Sequence[SavedMessage], latest: Stats | None, has_system: bool, titles: Titles
    ) -> None:
        dropped = marks.dropped(latest, messages, has_system) if latest else set()
        first_seen = max(dropped, default=-1) + 1
        del self._messages[len(messages) :]
        if self.selected is not None:
            self.selected = min(self.selected, len(messages) - 1) if messages else None
        attaching: tuple[SavedMessage, ...] = ()
        dropped_images = sum(len(message.images) for index, message in enumerate(messages) if index in dropped)
        lost_before = 0
        for index, message in enumerate(messages):
            lost = message.stats.fit.dropped_images if message.stats else lost_before
            # Told once, and under the last reply for as long as the divider does not account for them all.
            lost_images, lost_before = (
                lost > lost_before or (index == len(messages) - 1 and lost > dropped_images),
                lost,
            )
            attaching += (message,) if message.files else ()
            sources = citations(message, titles)
            recalled = marks.recalled(message.stats, messages, has_system) if message.stats and not sources else []
            view = MessageView(
                message,
                dropped=index in dropped,
                dropped_before=len(dropped) * (index == first_seen),
                images_before=dropped_images * (index == first_seen),
                lost_images=lost_images,
                sources=sources,
                quotes=tuple((at, ", ".join(messages[at].files) or messages[at].content) for at in recalled),
                attaching=attaching,
                is_last=index == len(messages) - 1,
                selected=index == self.selected,
            )
            if index == len(self._messages):
                self._messages.append(MessageBlock(view, self._thumbnails))
            else:
                before = self._messages[index].view
                same = before.live or before.message.id == message.id
                self._messages[index].view = view._replace(unfolded=before.unfolded and same)

    def _change(self, index: int, **changes: object) -> None:
        block = self._messages[index]
        block.view = block.view._replace(**changes)  # type: ignore[arg-type]

    def fold(self, index: int) -> None:
        self._change(index, unfolded=not self._messages[index].view.unfolded)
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
        if self._chat_view:
            self.show(self._chat_view)

    def on_click(self, event: events.Click) -> None:
        if action := event.style.meta.get("action"):
            event.stop()
            at = self.block_at(event.get_content_offset_capture(self).y)
            self.post_message(Perform(action, event.style.meta["argument"], at))
