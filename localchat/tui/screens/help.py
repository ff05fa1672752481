"""The help screen: the basics, then every key and command."""

from collections.abc import Iterator
from typing import ClassVar

from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from localchat.tui.actions import GROUPS, Keys
from localchat.tui.render.lines import MUTED, plain
from localchat.tui.screens.dialogs import Dialog

_GROUP_NOTES = {
    "Replies": (
        "These apply to the latest message, or to the one that you select.",
        "Keys in (brackets) work only while a message is selected.",
        "Retrying or editing keeps the old version too, as another branch.",
    ),
    "Chats": ("Every chat is saved as you go.",),
    "Model": ("Each chat keeps its own model, system prompt and options.",),
}


class Help(Dialog[None]):
    KEYS: ClassVar[dict[str, str]] = {"↑↓": "scroll"}

    def __init__(self, keys: Keys) -> None:
        super().__init__("Help")
        self._keys = keys

    def body(self) -> ComposeResult:
        with VerticalScroll():
            yield Static(Content("\n").join(self._rows()))

    def _rows(self) -> Iterator[Content]:
        label = self._keys.label
        yield plain("Basics", "bold $text-accent")
        yield _row(label("send"), "Send your message")
        yield _row(label("newline"), "Start a new line")
        yield _row("↑ ↓", "Bring back a message that you sent before")
        yield _row("@", "Attach a file, image or folder: type @, then its path")
        yield _row("/", "Run a command: type /, then pick one from the list")
        yield _row("pgup pgdn", "Scroll the chat")
        yield _row("shift+tab", f"Select a message with ↑ ↓. Go back with {label('stop')}")
        yield _row(label("model"), "Choose or download a model")
        yield _row(label("quit"), "Quit")
        for group, actions in GROUPS.items():
            yield plain(f"\n{group}", "bold $text-accent")
            yield from (plain(note, MUTED) for note in _GROUP_NOTES.get(group, ()))
            for action in actions:
                on_message = label(f"turn_{action.id}")
                keys = f"{label(action.id)} {f'({on_message})' if on_message else ''}".strip()
                yield _row(keys, f"{action.title:<41}") + plain(action.slash, MUTED)


def _row(keys: str, text: str) -> Content:
    return plain(f"{keys:<12} ", "bold $text-primary") + plain(text)
