"""What may come next in the prompt: a command, its argument, or a path."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from localchat.index.names import NONE, index_names
from localchat.tui.actions import ACTIONS
from localchat.tui.paths import complete_path, mention, unfinished_mention

_MAX_SUGGESTIONS = 50


class Suggestion(NamedTuple):
    start: int  # it replaces the text from here to the cursor
    text: str
    label: str
    detail: str = ""
    runs: bool = False  # whether Enter sends it at once


def suggest(before_cursor: str, choices: Mapping[str, Sequence[str]]) -> list[Suggestion]:
    """`choices` has the arguments of some commands. This reads folders, so it blocks."""
    if found := unfinished_mention(before_cursor):
        return [_path(found[0], path) for path in complete_path(found[1])[:_MAX_SUGGESTIONS]]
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
        return [Suggestion(start, path, path, runs=path[-1] != "/") for path in complete_path(typed)[:_MAX_SUGGESTIONS]]
    known = [*index_names(), NONE] if command == "/index" else choices.get(command, ())
    names = [name for name in known if typed.casefold() in name.casefold()]
    return [
        Suggestion(start, name, name, runs=name[-1] != " ") for name in sorted(names, key=lambda name: name != typed)
    ]


def _path(start: int, path: str) -> Suggestion:
    is_file = not path.endswith("/")
    return Suggestion(start, mention(path, finished=is_file) + " " * is_file, path)
