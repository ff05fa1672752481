"""Dialogs that ask for the user's word: before a tool runs, and before a file is written."""

import time
from collections.abc import Sequence
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.timer import Timer
from textual.widgets import Static

from localchat.session.applying import Change
from localchat.session.call_events import ApprovalWanted
from localchat.session.rewrites import diff_size
from localchat.session.tool_calls import argument_lines
from localchat.text import plural
from localchat.tui.render.diff import colored
from localchat.tui.render.lines import MUTED, one_line, plain, wrap
from localchat.tui.render.status import hints
from localchat.tui.screens.dialogs import Offer, OfferDialog

QUIET_SECONDS = 0.3
_ROWS_IN_VIEW, _TEXT_CELLS = 10, 68  # at 80x24
_WAS_TYPING = "You were typing, so the keys are off. Press tab to turn them on."


class ToolApproval(OfferDialog):
    """It opens by itself, perhaps while the user types. So only a key with a pause on each side is an answer."""

    CLOSE: ClassVar[str] = "stop the reply"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("tab", "unlock", priority=True)]
    _OFFERS: ClassVar[Sequence[Offer]] = (
        Offer("y", "once", "once"),
        Offer("a", "always in this chat", "always"),
        Offer("n", "no", "no"),
    )

    def __init__(self, call: ApprovalWanted) -> None:
        lines = argument_lines(call.arguments)
        about = [_field("server", call.server), _field("tool", call.name)]
        if call.host:
            about.append(plain(f"The result will be sent to {call.host}.", "$text-warning"))
        if len(wrap(plain("\n".join(lines)), _TEXT_CELLS)) > _ROWS_IN_VIEW:
            about.append(plain(f"Scroll to see all of its {plural(len(call.arguments), 'argument')}.", "$text-warning"))
        arguments = plain("\n".join(lines).expandtabs(4)) if lines else plain("It has no arguments.", MUTED)
        super().__init__("Run this tool?", Content("\n").join([*about, Content(), arguments]), self._OFFERS)
        self._opened_at, self._is_locked = time.monotonic(), False
        self._pending: Timer | None = None

    def on_key(self, event: events.Key) -> None:
        if not (event.is_printable or event.key in ("enter", "backspace")):
            return
        event.prevent_default().stop()  # or OfferDialog would take it at once
        action = next((offer.action for offer in self._OFFERS if offer.key == event.key), None)
        is_alone = not self._pending and time.monotonic() - self._opened_at >= QUIET_SECONDS
        if action and is_alone and not self._is_locked:
            self._pending = self.set_timer(QUIET_SECONDS, lambda: self.action_answer(action))
        elif event.key != "enter" or not self._pending:  # a person may well answer "y", Enter
            self._lock(True)

    def action_unlock(self) -> None:
        self._lock(False)

    def _lock(self, is_locked: bool) -> None:
        if self._pending:
            self._pending.stop()
        self._is_locked, self._pending = is_locked, None
        row = plain(_WAS_TYPING, "$text-warning") if is_locked else hints(self._OFFERS, 200)
        self.query_one("#offers", Static).update(row)


class DiffDialog(OfferDialog):
    def __init__(self, change: Change) -> None:
        text = Content("\n\n").join([one_line(str(change.path), "bold"), colored(change.diff)])
        offers = Offer("y", "write the file", "write"), Offer("n", "leave it as it is", "leave")
        super().__init__(f"Apply this change? {diff_size(change.diff)}", text, offers)


def _field(name: str, value: str) -> Content:
    return plain(f"{name:<8}", MUTED) + one_line(value, "bold")
