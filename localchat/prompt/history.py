"""Which messages the model sees, worked out from token counts alone by replaying a chat from its start.

Each cut depends only on the messages before it, so every later request for the same chat repeats it, and the
prompt's start stays put until the next one.
"""

import bisect
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from localchat.messages import Role
from localchat.prompt.excerpt import FAR_OVER

MIN_EXCERPT = 16  # tokens
_EXCERPT_SHARE = 0.6  # of the budget: an excerpt this size leaves room for follow-ups


@dataclass
class MessageSize:
    index: int
    role: Role
    pinned: bool
    overhead: int  # tokens that cannot be shortened: the template's frame and any tool calls
    tokens: int  # of its content
    kept_tokens: int  # of those

    @property
    def cost(self) -> int:
        return self.overhead + self.kept_tokens


Turn = list[MessageSize]  # a user message and all that answers it


class Budget(NamedTuple):
    """In tokens, beside the system prompt and tools."""

    prompt: int  # the most that a prompt may hold, leaving the reply's reserve
    history: int  # the most that completed turns may hold, leaving room for a question and quotes too
    after_cut: int
    follow_ups: bool  # whether a message far over should leave room for them


class KeptHistory:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._pinned: list[Turn] = []
        self._old: deque[Turn] = deque()
        self._pinned_cost = self._old_cost = 0
        self._current: Turn = []

    @property
    def turns(self) -> list[Turn]:
        return [*sorted([*self._pinned, *self._old], key=lambda turn: turn[0].index), self._current]

    @property
    def cost(self) -> int:
        return self._pinned_cost + self._old_cost + _cost(self._current)

    def replay(self, entries: list[MessageSize], room: int) -> None:
        """Take a whole chat, whose last prompt may hold `room` tokens."""
        for entry, following in zip(entries, [*entries[1:], None], strict=True):
            if entry.role == "user" and self._current:
                self._end_turn()
            self._current.append(entry)
            if following is None:
                self.fit_within(room)
            elif entry.role != "assistant" and following.role != "tool":
                self.fit_within(self._budget.prompt)  # the model was asked here

    def fit_within(self, room: int) -> None:
        """Cut to `room` tokens, or as near as pinned turns and the shortest excerpt allow."""
        if self.cost <= room:
            return
        own_room = room - self._pinned_cost
        if _cost(self._current) > own_room:
            self._shorten_current(own_room)
        if self.cost > room:
            self.drop_old(self._budget.after_cut, keep=1)
        if self.cost > room:
            self.drop_old(room)

    def drop_old(self, target: int, keep: int = 0) -> None:
        target -= self._pinned_cost + _cost(self._current)
        while self._old_cost > target and len(self._old) > keep:
            self._old_cost -= _cost(self._old.popleft())

    def _end_turn(self) -> None:
        budget = self._budget
        if self.cost > budget.history:
            self.drop_old(budget.after_cut)
        if _cost(self._current) > budget.history:
            self._cap_message_lengths(int(budget.history * _EXCERPT_SHARE))
        if self._is_pinned():
            self._pinned.append(self._current)
            self._pinned_cost += _cost(self._current)
        else:
            self._old.append(self._current)
            self._old_cost += _cost(self._current)
        self._current = []

    def _is_pinned(self) -> bool:
        return any(entry.pinned for entry in self._current)

    def _shorten_current(self, room: int) -> None:
        while _cost(self._current) > self._budget.after_cut and self._drop_tool_step(keep=1):
            pass
        cost = _cost(self._current)
        if cost > FAR_OVER * room and self._budget.follow_ups:
            self._cap_message_lengths(min(room, int(self._budget.history * _EXCERPT_SHARE)), room)
        elif cost > room:
            self._cap_message_lengths(room)

    def _cap_message_lengths(self, target: int, room: int | None = None) -> None:
        """Cap the turn's longest contents, all at one length. A step that still does not fit `room` goes."""
        turn = self._current
        while sum(e.overhead + min(e.kept_tokens, MIN_EXCERPT) for e in turn) > (
            room or target
        ) and self._drop_tool_step(keep=0):
            pass
        caps = range(MIN_EXCERPT, max(target, MIN_EXCERPT) + 1)
        fitting = bisect.bisect(caps, target, key=lambda cap: sum(e.overhead + min(e.kept_tokens, cap) for e in turn))
        for entry in turn:
            entry.kept_tokens = min(entry.kept_tokens, caps[max(fitting - 1, 0)])

    def _drop_tool_step(self, keep: int) -> bool:
        """Drop the turn's oldest assistant message with its tool results, unless only `keep` such steps are left."""
        turn = self._current
        steps = [at for at, entry in enumerate(turn) if entry.role == "assistant"]
        if len(steps) <= keep or (len(steps) == 1 and steps[0] == 0):
            return False
        del turn[steps[0] : steps[1] if len(steps) > 1 else None]
        return True


def _cost(turn: Turn) -> int:
    return sum(entry.cost for entry in turn)
