"""The main screen. It lays out the widgets, and passes them the view that it is given."""

from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.screen import Screen

from localchat.session.state import host_of
from localchat.tui.actions import HINTS, Keys, Perform, screen_bindings
from localchat.tui.render.status import hints, progress_line
from localchat.tui.view import ChatView
from localchat.tui.widgets.bars import Bar, StatusBar
from localchat.tui.widgets.prompt import PromptInput
from localchat.tui.widgets.sidebar import Sidebar
from localchat.tui.widgets.transcript import Transcript


class ChatScreen(Screen[None]):
    AUTO_FOCUS = "PromptInput"
    BINDINGS: ClassVar[list[BindingType]] = [
        *screen_bindings(),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
    ]

    def __init__(self, keys: Keys, sidebar: Sidebar, transcript: Transcript, prompt: PromptInput) -> None:
        super().__init__()
        self._keys, self._sidebar, self._transcript, self._prompt = keys, sidebar, transcript, prompt
        self._status, self._download, self._hints = StatusBar(), Bar("download"), Bar("hints")
        self._mode = "typing"

    def compose(self) -> ComposeResult:
        with Horizontal():
            yield self._sidebar
            with Vertical():
                yield from (self._transcript, self._prompt.suggestions, self._download, self._prompt)
        yield from (self._status, self._hints)

    def show(self, view: ChatView) -> None:
        """A widget that has not changed is not drawn again."""
        self._transcript.show(view)
        self._status.describe(view)
        self._prompt.show_frame(view.prompt_title, remote=bool(host_of(view.state.model)))
        self._download.display = view.download is not None
        if view.download:
            cancel = hints([(self._keys.label("stop"), "cancel", "stop")], self.size.width)
            self._download.show(progress_line(view.download, 16), cancel)
        self._mode = "replying" if view.busy else "editing" if view.editing else "typing"
        self._show_hints()

    def _show_hints(self) -> None:
        if self._sidebar.has_focus_within:
            mode = "list" if self._sidebar.rows.has_focus else "search"
        else:
            mode = "messages" if self._transcript.has_focus else self._mode
        entries = ((self._keys.label(name) or name, label, name.removeprefix("turn_")) for name, label in HINTS[mode])
        self._hints.show(hints(entries, self.size.width - 3))

    def on_mount(self) -> None:
        self._sidebar.place()

    def on_resize(self) -> None:
        self._sidebar.place()
        self._show_hints()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if event.widget is not self._transcript:
            self._transcript.select(None)
        self._sidebar.place()
        self._show_hints()

    def action_page(self, direction: int) -> None:
        self._transcript.scroll_relative(y=direction * max(self._transcript.size.height - 2, 1), immediate=True)

    def on_click(self, event: events.Click) -> None:
        if action := event.style.meta.get("action"):
            self.post_message(Perform(action))

    def on_option_list_option_selected(self) -> None:
        self._prompt.accept()
