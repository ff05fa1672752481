"""Where the user types."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size
from textual import events
from textual.content import Content
from textual.message import Message
from textual.timer import Timer
from textual.widget import Widget
from textual.widgets import OptionList, TextArea

from localchat.text import printable
from localchat.threads import in_thread
from localchat.tui.actions import Keys
from localchat.tui.completion import Suggestion, suggest
from localchat.tui.paths import dropped_paths, mention
from localchat.tui.render.lines import MUTED, plain

# Keys closer together than this were not typed: they are a paste that the terminal did not mark as one.
_PASTE_GAP_SECONDS = 0.015
_LIST_MARGIN = 8  # the padding, border and scrollbar of the suggestions, and the space after a label


class SafeTextArea(TextArea):
    """Keeps control characters out: whatever it holds is written to the terminal."""

    def __init__(self, text: str = "", placeholder: str = "") -> None:
        super().__init__(printable(text), placeholder=placeholder, highlight_cursor_line=False)
        self.cursor_blink = False  # a blink repaints an idle app

    def write(self, text: str) -> None:
        """Type `text` at the cursor."""
        clean = printable(text.replace("\r\n", "\n").replace("\r", "\n"))
        self.replace(clean, *self.selection, maintain_selection_offset=False)

    async def _on_paste(self, event: events.Paste) -> None:
        event.prevent_default().stop()
        self.write(await self.as_typed(event.text))

    async def as_typed(self, pasted: str) -> str:
        return pasted


class Suggestions(OptionList, can_focus=False):
    """Navigated from the prompt, which keeps the focus."""

    def __init__(self) -> None:
        super().__init__(markup=False)
        self.display = False
        self._offered: Sequence[Suggestion] = ()

    def offer(self, suggestions: Sequence[Suggestion]) -> None:
        if not suggestions and not self._offered:
            return
        self._offered = suggestions
        width = (self.parent if isinstance(self.parent, Widget) else self).size.width - _LIST_MARGIN
        rows = [
            plain(f"{_shortened(each.label, max(width, 20)):<20} ") + plain(each.detail, MUTED) for each in suggestions
        ]
        self.set_options(rows)
        self.display = bool(suggestions)
        self.highlighted = 0 if suggestions and suggestions[0].is_likely else None

    @property
    def chosen(self) -> Suggestion | None:
        """The highlighted one, or else the first."""
        return self._offered[self.highlighted or 0] if self._offered else None


def _shortened(label: str, width: int) -> str:
    """Cut in the middle. A path keeps its start and, as far as it fits, the file's name."""
    if cell_len(label) <= width:
        return label
    name = label[label.rfind("/", 0, -1) + 1 :]
    head = max(width // 6, min(width // 3, width - cell_len(name) - 2))
    return f"{set_cell_size(label, head)}…{set_cell_size(label[::-1], width - head - 1)[::-1]}"


class PromptInput(SafeTextArea):
    @dataclass
    class Submitted(Message):
        text: str

    def __init__(self, keys: Keys) -> None:
        super().__init__(placeholder="Ask anything.  / for commands, @ for files")
        self.sent: list[str] = []  # oldest first
        self.choices: Mapping[str, Sequence[str]] = {}
        self._keys = keys
        self.suggestions = Suggestions()  # the screen places it
        self._title = Content()
        self._suggested_for = ""
        self._suggesting = asyncio.Lock()
        self._history_index = 0  # how far back in `sent`
        self._unsent = ""
        self._held_enter: Timer | None = None
        self._last_key_at = 0.0
        self._in_paste = False

    def set_text(self, text: str) -> None:
        """Replace the text as one step that can be undone, and suggest nothing for it."""
        self.select_all()
        self.write(text)
        self._suggested_for, self._history_index = self.text, 0
        self.suggestions.offer(())

    def show_frame(self, title: Content, remote: bool) -> None:
        if not title.is_same(self._title):
            self.border_title = self._title = title
        self.set_class(remote, "remote")

    def set_history(self, sent: list[str]) -> None:
        self.sent, self._history_index = sent, 0

    @property
    def before_cursor(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)

    async def as_typed(self, pasted: str) -> str:
        paths = [] if self.text.startswith("/") else await in_thread(dropped_paths, pasted)
        return self.as_mentions(paths) if paths else pasted

    def as_mentions(self, paths: Sequence[str]) -> str:
        """What to type at the cursor, to attach them."""
        mentions, last = "".join(f"{mention(path)} " for path in paths), self.before_cursor[-1:]
        return mentions[1:] if last == "@" else " " * bool(last.strip()) + mentions

    async def _on_key(self, event: events.Key) -> None:
        await self._watch_for_paste(event)
        if event.key in self._keys.of("newline") or (self._in_paste and event.key == "enter"):
            self.write("\n")
        elif self._in_paste and event.key == "tab":
            self.write("\t")
        elif event.key in self._keys.of("send"):
            self._held_enter = self.set_timer(_PASTE_GAP_SECONDS, self._send)
        elif not (await self._navigate_suggestions(event.key) or self._browse_history(event.key)):
            return
        event.prevent_default().stop()

    async def _watch_for_paste(self, event: events.Key) -> None:
        close = event.time - self._last_key_at < _PASTE_GAP_SECONDS
        self._last_key_at = event.time
        self._in_paste = close and (self._in_paste or self._held_enter is not None)
        if self._held_enter and self._in_paste:
            self._held_enter.stop()
            self._held_enter = None
            self.write("\n")
        else:
            await self._send()

    async def _send(self) -> None:
        if self._held_enter is None:
            return
        self._held_enter = None
        await self._suggest()
        if (chosen := self.suggestions.chosen) and self._enter_accepts(chosen):
            self.accept()
            if not chosen.runs:
                return
        if (text := self.text).strip():
            self.set_text("")
            if self.sent[-1:] != [text]:
                self.sent.append(text)
            self.post_message(self.Submitted(text))

    def _enter_accepts(self, chosen: Suggestion) -> bool:
        """Whether Enter means the suggestion. What was typed in full, a folder too, is sent as it is."""
        typed = self.before_cursor[chosen.start :]
        moved = self.suggestions.highlighted != 0 or not chosen.is_likely
        whole = chosen.text.rstrip() == typed or not typed or (typed.endswith("/") and typed != "/")
        return self.suggestions.highlighted is not None and (moved or not whole)

    async def _navigate_suggestions(self, key: str) -> bool:
        steps = {"up": self.suggestions.action_cursor_up, "down": self.suggestions.action_cursor_down}
        if (step := {**steps, "tab": self.accept}.get(key)) is None:
            return False
        await self._suggest()
        if self.suggestions.chosen is None:
            return False
        step()
        return True

    def accept(self) -> None:
        if chosen := self.suggestions.chosen:
            rows = self.before_cursor[: chosen.start].split("\n")
            self.move_cursor((len(rows) - 1, len(rows[-1])), select=True)
            self.write(chosen.text)
            self.suggestions.offer(())

    def _browse_history(self, key: str) -> bool:
        """Up from the first row and down from the last walk through what was sent."""
        here = self.cursor_location
        if key == "up" and self._history_index < len(self.sent) and self.navigator.is_first_wrapped_line(here):
            if not self._history_index:
                self._unsent = self.text
            back = self._history_index + 1
        elif key == "down" and self._history_index and self.navigator.is_last_wrapped_line(here):
            back = self._history_index - 1
        else:
            return False
        self.set_text(self.sent[-back] if back else self._unsent)
        self._history_index = back
        return True

    def on_text_area_selection_changed(self) -> None:
        if self.before_cursor != self._suggested_for:
            self.run_worker(self._suggest())  # typing goes on while a large folder is read

    async def _suggest(self) -> None:
        """Bring the suggestions up to date. One search runs at a time, for the text as it is by then."""
        async with self._suggesting:
            if (typed := self.before_cursor) == self._suggested_for:
                return
            self._suggested_for = typed
            may_complete = typed.startswith("/") or "@" in typed.rpartition("\n")[2]
            suggestions = await in_thread(suggest, typed, self.choices) if may_complete else ()
            if typed == self._suggested_for:  # or else the text has been replaced
                self.suggestions.offer(suggestions)
