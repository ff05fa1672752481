"""Dialogs that ask for the user's word: before a tool runs, and before a file is written."""

import json
import time
from collections.abc import Sequence
from typing import ClassVar

from textual import events
from textual.content import Content

from localchat.session.applying import Change
from localchat.session.rewrites import diff_size
from localchat.session.tool_calls import ApprovalWanted
from localchat.tui.render.diff import colored
from localchat.tui.render.lines import MUTED, one_line, plain
from localchat.tui.screens.dialogs import Offer, OfferDialog

QUIET_SECONDS = 0.5


class ToolApproval(OfferDialog):
    """It opens by itself, perhaps while the user types, so a key counts only after a pause."""

    CLOSE: ClassVar[str] = "stop the reply"
    _OFFERS: ClassVar[Sequence[Offer]] = (
        Offer("y", "once", "once"),
        Offer("a", "always in this chat", "always"),
        Offer("n", "no", "no"),
    )

    def __init__(self, call: ApprovalWanted) -> None:
        rows = [
            _field("server", call.server) + "\n" + _field("tool", call.name),
            plain(f"The result will be sent to {call.host}.", "$text-warning") if call.host else Content(),
            plain(json.dumps(call.arguments, indent=2, ensure_ascii=False)) if call.arguments else _NO_ARGUMENTS,
        ]
        super().__init__("Run this tool?", Content("\n\n").join(filter(None, rows)), self._OFFERS)
        self._typed_at = time.monotonic()

    def on_key(self, event: events.Key) -> None:
        if not event.is_printable:
            return
        before, self._typed_at = self._typed_at, time.monotonic()
        if self._typed_at - before < QUIET_SECONDS:
            event.prevent_default().stop()


class DiffDialog(OfferDialog):
    def __init__(self, change: Change) -> None:
        text = Content("\n\n").join([one_line(str(change.path), "bold"), colored(change.diff)])
        offers = Offer("y", "write the file", "write"), Offer("n", "leave it as it is", "leave")
        super().__init__(f"Apply this change? {diff_size(change.diff)}", text, offers)


def _field(name: str, value: str) -> Content:
    return plain(f"{name:<8}", MUTED) + one_line(value, "bold")


_NO_ARGUMENTS = plain("It has no arguments.", MUTED)
