"""The list of chats, and its search box."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.message import Message
from textual.widgets import Input, OptionList
from textual.widgets.option_list import Option

from localchat.chats.records import Hit
from localchat.tui.render.lines import MUTED, one_line, plain
from localchat.tui.widgets.fields import SafeInput

_AGES = ((1, "Today"), (2, "Yesterday"), (7, "This week"), (30, "This month"))
_DAY = 86_400
_WIDE = 110  # columns, from which the sidebar stays open


class ChatList(OptionList):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r,f2", "app.perform('rename')"),
        Binding("d,delete", "app.perform('delete')"),
    ]


class Sidebar(Vertical):
    BORDER_TITLE = "Chats"

    @dataclass
    class Chosen(Message):
        hit: Hit

    class ListWanted(Message):
        """Answered by a call to `show`."""

    def __init__(self) -> None:
        super().__init__()
        self.wanted = True  # where there is room
        self.rows = ChatList(markup=False)
        self.search = SafeInput(placeholder="Search", steers=self.rows)
        self._hits: dict[str, Hit] = {}

    def compose(self) -> ComposeResult:
        yield self.search
        yield self.rows

    def place(self) -> None:
        """On a narrow screen it is open only while it has the focus."""
        self.set_shown(self.has_focus_within or (self.wanted and self.app.size.width >= _WIDE))

    def set_shown(self, shown: bool) -> None:
        if shown != self.display:
            self.display = shown
            self.request_list()

    def start_search(self, text: str) -> None:
        self.set_shown(True)
        self.search.clear()
        self.search.insert_text_at_cursor(text)
        self.search.focus()

    def request_list(self) -> None:
        self.post_message(self.ListWanted())

    def on_input_changed(self) -> None:
        self.request_list()

    @property
    def highlighted(self) -> Hit | None:
        option = self.rows.highlighted_option
        return self._hits.get(option.id or "") if option else None

    def show(self, hits: Sequence[Hit], open_id: str) -> None:
        searching = bool(self.search.value.strip())
        kept = self.highlighted.chat.id if self.highlighted and self.rows.has_focus else "" if searching else open_id
        self._hits = {hit.chat.id: hit for hit in hits}
        options: list[Option] = []
        heading = ""
        for hit in hits:
            if not searching and heading != (heading := _age(hit.chat.updated)):
                options.append(Option(Content("\n" * bool(options)) + plain(heading, f"bold {MUTED}"), disabled=True))
            row = one_line(hit.chat.title or "Untitled", "bold $text-primary" if hit.chat.id == open_id else "")
            if hit.message_id is not None:
                row += "\n" + one_line(hit.snippet, MUTED)
            options.append(Option(row, hit.chat.id))
        nothing = Option(plain("No chat matches." if searching else "No chats yet.", MUTED), disabled=True)
        self.rows.set_options(options or [nothing])
        if kept in self._hits:
            self.rows.highlighted = self.rows.get_option_index(kept)
        elif searching or self.has_focus_within:
            self.rows.action_first()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        self.rows.action_select()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        event.stop()
        if hit := self._hits.get(event.option.id or ""):
            self.post_message(self.Chosen(hit))


def _age(when: float) -> str:
    midnight = time.mktime((*time.localtime()[:3], 0, 0, 0, 0, 0, -1))
    return next((name for days, name in _AGES if when >= midnight - (days - 1) * _DAY), "Older")
