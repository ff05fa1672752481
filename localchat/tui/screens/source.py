"""One source's passage, and the ways to where it is from."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from textual import events
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from localchat.tui.render.lines import MUTED, one_line, plain
from localchat.tui.render.status import hints
from localchat.tui.screens.dialogs import Dialog

_MAX_SHOWN_CHARS = 20_000  # a passage is far shorter, but another chat's whole message may hold a book


class Offer(NamedTuple):
    key: str
    label: str
    action: str


class SourceDialog(Dialog[str]):
    """Its answer is the action of the offer that was taken."""

    KEYS: ClassVar[dict[str, str]] = {"↑↓": "scroll"}

    def __init__(self, title: str, note: str, text: str, offers: Sequence[Offer]) -> None:
        super().__init__(title)
        self._note, self._offers = note, offers
        self._text = text if len(text) <= _MAX_SHOWN_CHARS else f"{text[:_MAX_SHOWN_CHARS]}…"

    def body(self) -> ComposeResult:
        parts = one_line(self._note, MUTED), plain(self._text.strip("\n").expandtabs(4))
        with VerticalScroll():
            yield Static(Content("\n\n").join(part for part in parts if part))
        yield Static(hints(self._offers, 200), id="offers")

    def on_key(self, event: events.Key) -> None:
        if action := next((offer.action for offer in self._offers if offer.key == event.key), None):
            event.stop()
            self.action_answer(action)

    def on_click(self, event: events.Click) -> None:
        if action := event.style.meta.get("action"):
            event.stop()
            self.action_answer(action)
