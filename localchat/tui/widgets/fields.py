"""Inputs and lists that hold text from outside."""

from collections.abc import Callable

from textual import events
from textual.widgets import Input, OptionList

from localchat.text import printable


class SafeInput(Input):
    """Keeps control characters out. With `steers`, the arrow keys move in that list."""

    def __init__(self, value: str = "", placeholder: str = "", steers: OptionList | None = None, id: str = "") -> None:
        super().__init__(printable(value), placeholder, compact=True, id=id or None)
        self.cursor_blink = False  # a blink repaints an idle app
        self._steers = steers

    def replace(self, text: str, start: int, end: int) -> None:
        super().replace(printable(text), start, end)

    def on_key(self, event: events.Key) -> None:
        rows = self._steers
        if rows is None or not rows.scrollable_content_region:  # Textual cannot page a list that has no room
            return
        steps: dict[str, Callable[[], None]] = {
            "up": rows.action_cursor_up,
            "down": rows.action_cursor_down,
            "pageup": rows.action_page_up,
            "pagedown": rows.action_page_down,
        }
        if event.key in steps:
            event.prevent_default().stop()
            steps[event.key]()
