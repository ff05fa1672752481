"""What may come next in the prompt: a command, its argument, or a path."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from localchat.errors import StorageError
from localchat.index.names import NONE, index_names
from localchat.tools import config as tool_config
from localchat.tui.actions import ACTIONS
from localchat.tui.paths import complete_path, is_plainly_meant, mention, unfinished_mention


class Suggestion(NamedTuple):
    start: int  # it replaces the text from here to the cursor
    text: str
    label: str
    detail: str = ""
    runs: bool = False  # whether Enter sends it at once
    is_likely: bool = True  # if the first is not, none is highlighted, so Enter sends what was typed


def suggest(before_cursor: str, choices: Mapping[str, Sequence[str]]) -> list[Suggestion]:
    """`choices` has the arguments of some commands. This reads folders, so it blocks."""
    if found := unfinished_mention(before_cursor):
        return [_path(*found, path) for path in complete_path(found[1])]
    if not before_cursor.startswith("/") or "\n" in before_cursor:
        return []
    command, space, typed = before_cursor.partition(" ")
    if not space:
        actions = [action for action in ACTIONS if action.slash.startswith(command)]
        return [
            Suggestion(
                0, action.slash + " " * bool(action.argument), f"{action.slash} {action.argument}", action.title, True
            )
            for action in sorted(actions, key=lambda action: action.slash != command)
        ]
    start = len(command) + 1
    if command == "/attach":
        return [Suggestion(start, path, path, runs=path[-1] != "/") for path in complete_path(typed)]
    names = [name for name in _arguments(command, choices) if typed.casefold() in name.casefold()]
    return [
        Suggestion(start, name, name, runs=name[-1] != " ") for name in sorted(names, key=lambda name: name != typed)
    ]


def _arguments(command: str, choices: Mapping[str, Sequence[str]]) -> Sequence[str]:
    if command == "/index":
        return [*index_names(), NONE]
    if command == "/tools":
        with suppress(StorageError):  # the command itself says what is wrong with the file
            return [*tool_config.server_names(), tool_config.NONE]
    return choices.get(command, ())


def _path(start: int, typed: str, path: str) -> Suggestion:
    is_file = not path.endswith("/")
    text = mention(path, finished=is_file) + " " * is_file
    return Suggestion(start, text, path, is_likely=is_plainly_meant(typed, path))
