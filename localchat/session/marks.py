"""Which messages of a branch were dropped from a reply's prompt, or recalled into it."""

from collections.abc import Sequence

from localchat.chats.records import SavedMessage, Stats
from localchat.messages import Source


def dropped(stats: Stats, branch: Sequence[SavedMessage], has_system: bool) -> set[int]:
    offset = _system_messages(stats, branch, has_system)
    return {index - offset for index in stats.context.dropped}


def shortened(stats: Stats, branch: Sequence[SavedMessage], has_system: bool) -> set[int]:
    offset = _system_messages(stats, branch, has_system)
    return {index - offset for index in stats.fit.shortened}


def recalled(stats: Stats, branch: Sequence[SavedMessage], has_system: bool) -> list[int]:
    if not stats.fit.recalled:
        return []
    offset = _system_messages(stats, branch, has_system)
    return [index - offset for index in stats.fit.recalled if 0 <= index - offset < len(branch)]


def holder(source: Source, stats: Stats, branch: Sequence[SavedMessage], has_system: bool) -> int | None:
    """The message that one of a reply's sources is from, if it is on the branch."""
    if source.message is None:
        return None
    index = source.message - _system_messages(stats, branch, has_system)
    return index if 0 <= index < len(branch) else None


def _system_messages(stats: Stats, branch: Sequence[SavedMessage], has_system: bool) -> int:
    """Version 0.1 did not save the number. But a cut starts at a question, and it is questions that are too long."""
    if stats.system_messages is not None:
        return stats.system_messages
    first = stats.dropped_ranges[0][0] if stats.dropped_ranges else max(stats.fit.shortened, default=-1)
    likely = int(has_system), int(not has_system)
    return next((n for n in likely if 0 <= first - n < len(branch) and branch[first - n].role == "user"), likely[0])
