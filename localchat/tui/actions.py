"""Everything that the user can do. Keys, slash commands, the palette and the help all come from this table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from textual.binding import Binding, BindingType
from textual.message import Message

from localchat.config import config_path
from localchat.errors import UsageError


class Action(NamedTuple):
    id: str  # its name under [keys] in config.toml, and that of its handler and its slash command
    title: str
    keys: str = ""
    turn_keys: str = ""  # while the transcript has the focus; remapped as "turn_<id>"
    argument: str = ""  # a hint; in brackets if it may be left out

    @property
    def slash(self) -> str:
        return f"/{self.id}"


@dataclass
class Perform(Message):
    """Asks for an action, from a key, a click or a slash command."""

    action: str
    argument: str = ""
    at: int | None = None  # the index of the message that is selected or was clicked


GROUPS = {
    "Replies": (
        Action("stop", "Stop the reply, keeping the text so far", "escape"),
        Action("retry", "Retry: get another reply, as a branch", "ctrl+r", "r"),
        Action("continue", "Continue a reply that was cut short"),
        Action("edit", "Edit your question, as a branch", "ctrl+up", "e"),
        Action("previous", "Show the previous branch", turn_keys="left"),
        Action("next", "Show the next branch", turn_keys="right"),
        Action("copy", "Copy the reply", "ctrl+y", "c"),
        Action("code", "Copy a code block", "ctrl+t", "b", "[NUMBER]"),
        Action("apply", "Write the reply's version of a file", argument="[FILE]"),
        Action("sources", "List the reply's sources, and open one", turn_keys="s", argument="[NUMBER]"),
        Action("pin", "Pin a turn, so long chats never drop it", turn_keys="p"),
        Action("fold", "Fold or unfold reasoning, tools, images", turn_keys="space,enter"),
    ),
    "Writing": (
        Action("attach", "Attach a file, an image or a folder", argument="[PATH]"),
        Action("paste", "Attach the image in the clipboard", "ctrl+v,alt+v"),
        Action("index", "Search an index with each question", argument="[NAME]"),
        Action("tools", "Let the model call tools", argument="[NAME]"),
        Action("editor", "Write the message in your $EDITOR", "ctrl+g"),
    ),
    "Chats": (
        Action("new", "Start a new chat", "ctrl+n"),
        Action("chats", "Show or hide the list of chats", "ctrl+l"),
        Action("search", "Search all chats", "ctrl+f", argument="[WORDS]"),
        Action("rename", "Rename this chat", argument="[TITLE]"),
        Action("delete", "Delete this chat"),
        Action("export", "Export this chat to Markdown or JSON", argument="[PATH]"),
    ),
    "Model": (
        Action("model", "Switch, download or remove models", "ctrl+o", argument="[MODEL]"),
        Action("settings", "Edit the system prompt and options", "ctrl+s"),
        Action("system", "Set the system prompt", argument="[TEXT]"),
        Action("set", "Set one option, such as temperature", argument="[NAME VALUE]"),
        Action("preset", "Apply a preset from config.toml", argument="[NAME]"),
        Action("think", "Turn reasoning on or off"),
    ),
    "App": (
        Action("palette", "Search all commands", "ctrl+p"),
        Action("theme", "Change the theme", argument="[NAME]"),
        Action("help", "Show the help", "f1", "question_mark"),
        Action("quit", "Quit", "ctrl+q"),
    ),
}
ACTIONS = [action for group in GROUPS.values() for action in group]
# The prompt handles these itself, in order with the typing around them.
PROMPT_KEYS = {"send": "enter", "newline": "ctrl+j,shift+enter"}
DEFAULT_KEYS = {
    **PROMPT_KEYS,
    **{action.id: action.keys for action in ACTIONS},
    **{f"turn_{action.id}": action.turn_keys for action in ACTIONS if action.turn_keys},
}
# The bottom row, by what the user is doing: a name from DEFAULT_KEYS or a fixed key, and its label.
HINTS = {
    "typing": (
        *(("send", "send"), ("newline", "new line"), ("new", "new chat"), ("palette", "commands"), ("help", "help")),
        *(("model", "model"), ("chats", "chats"), ("shift+tab", "messages"), ("quit", "quit")),
    ),
    "replying": (("stop", "stop"), ("send", "send next"), ("pgup", "scroll"), ("new", "new chat"), ("help", "help")),
    "editing": (("send", "send as a new branch"), ("newline", "new line"), ("stop", "cancel")),
    "messages": (
        *(("↑↓", "select"), ("←→", "branch"), ("turn_copy", "copy"), ("turn_code", "code"), ("turn_retry", "retry")),
        *(("turn_edit", "edit"), ("turn_pin", "pin"), ("stop", "back"), ("turn_sources", "sources")),
        ("turn_fold", "fold"),
    ),
    "search": (("↑↓", "select"), ("enter", "open"), ("tab", "to the list"), ("stop", "back")),
    "list": (("↑↓", "select"), ("enter", "open"), ("r", "rename"), ("d", "delete"), ("stop", "back")),
}
_SHORT_NAMES = {"escape": "esc", "question_mark": "?", "left": "←", "right": "→", "ctrl+up": "ctrl+↑"}


class Keys:
    """The user's keys, and the defaults for the rest."""

    def __init__(self, remapped: Mapping[str, str]) -> None:
        for name, keys in remapped.items():
            if name not in DEFAULT_KEYS:
                raise UsageError(
                    f"{config_path()}: [keys] has no {name!r}.", f"Choose from: {', '.join(DEFAULT_KEYS)}."
                )
            if not re.fullmatch(r" *(\S|[\w+]+) *(, *(\S|[\w+]+) *)*", keys):
                raise UsageError(
                    f"{config_path()}: [keys] {name} = {keys!r} is not a key.", 'Write keys like "ctrl+b,f2".'
                )
        self.remapped = {name: _normalized(keys) for name, keys in remapped.items()}

    def of(self, name: str) -> list[str]:
        return [key for key in self.remapped.get(name, DEFAULT_KEYS.get(name, "")).split(",") if key]

    def label(self, name: str) -> str:
        return next((_SHORT_NAMES.get(key, key) for key in self.of(name)), "")


def _normalized(keys: str) -> str:
    return ",".join(key if len(key) == 1 else key.lower() for key in keys.replace(" ", "").split(","))


def screen_bindings() -> list[BindingType]:
    """An action without a key is bound to one that no keyboard has, so that it can be remapped too."""
    return [
        Binding(action.keys or f"no_key_{action.id}", f"app.perform({action.id!r})", priority=True, id=action.id)
        for action in ACTIONS
    ]


def turn_bindings() -> list[BindingType]:
    return [
        Binding(action.turn_keys, f"app.perform({action.id!r})", id=f"turn_{action.id}")
        for action in ACTIONS
        if action.turn_keys
    ]


def parse_command(text: str) -> Perform | None:
    """The slash command in `text`, or None for a message such as "/etc/hosts is what?"."""
    match = re.fullmatch(r"(/[a-z-]+)(?:\s+(.*))?", text, re.DOTALL)
    if not match:
        return None
    action = next((action for action in ACTIONS if action.slash == match[1]), None)
    argument = (match[2] or "").strip()
    if action is None or (argument and not action.argument):
        problem = "is not a command" if action is None else "takes no argument"
        raise UsageError(
            f"{match[1]} {problem}.", "Type / to list the commands. To send this as text, put a space first."
        )
    return Perform(action.id, argument)
