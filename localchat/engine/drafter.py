"""Speculative decoding by lookup: guess that the text goes on as it did the last time that it looked like this."""

from collections.abc import Sequence

from localchat.prompt.prefix import as_text

# Lengths of match, longest first, each with the share of guesses that it gets right until this reply shows otherwise.
_PRIORS = {24: 0.99, 12: 0.96, 8: 0.9, 5: 0.75, 3: 0.45, 2: 0.25}
_PRIOR_WEIGHT = 6  # in guesses
_SHORT, _LIKELY, _LONG = 2, 5, 8
_EDIT_TOKENS = 8
_LEAST_GAIN = 1.15


class Drafter:
    """Learns from every token, guessed at or not, and from this reply alone, so that a repeated request repeats."""

    def __init__(self, tokens: Sequence[int], costs: Sequence[float], miss_cost: float) -> None:
        """costs[n] is that of a step with n guesses, and `miss_cost` that of undoing one, in plain steps."""
        self._text = as_text(tokens)
        self._costs, self._miss_cost = costs, miss_cost
        self._right = {length: share * _PRIOR_WEIGHT for length, share in _PRIORS.items()}
        self._tried = dict.fromkeys(_PRIORS, float(_PRIOR_WEIGHT))
        self._source = self._matched = 0  # the text's last `_matched` tokens also stand before `_source`
        self._left_at = 0  # where a long match last broke off
        self._prompt_length = len(tokens)

    def add(self, token: int) -> None:
        char = chr(token)
        self._text += char
        if self._matched:
            right = self._text[self._source] == char
            self._right[_bucket(self._matched)] += right
            self._tried[_bucket(self._matched)] += 1
            if right:
                self._source, self._matched = self._source + 1, self._matched + 1
                return
        if self._matched >= _LONG:
            self._left_at = self._source
        self._matched = 0
        # After a small edit, a copy most likely goes on from where it broke off.
        nearby = self._text[self._left_at : min(self._left_at + _EDIT_TOKENS, len(self._text) - 1)]
        if self._left_at and (at := nearby.find(self._text[-2:])) >= 0:
            self._source, self._matched, self._left_at = self._left_at + at + 2, _LONG, 0
            return
        for length in reversed(_PRIORS):
            at = self._text.rfind(self._text[-length:], 0, -1)
            if at < 0:
                break
            self._source, self._matched = at + length, length
        if self._matched and len(self._text) == self._prompt_length + 1:
            # A reply that opens as a line of the prompt does is often a copy. A longer match is only the chat
            # template before an earlier reply, which says little.
            self._matched = _LIKELY if self._matched == _SHORT else _SHORT

    def guess(self, limit: int) -> list[int]:
        """As many guesses, up to `limit`, as promise the most tokens for the time."""
        if not self._matched:
            return []
        ahead = self._text[self._source : self._source + min(limit, len(self._costs) - 1)]
        best_count, best_rate = 0, _LEAST_GAIN
        all_right = expected = 1.0
        for count in range(1, len(ahead) + 1):
            bucket = _bucket(self._matched + count - 1)
            all_right *= self._right[bucket] / self._tried[bucket]
            expected += all_right
            rate = expected / (self._costs[count] + (1 - all_right) * self._miss_cost * self._costs[int(expected) - 1])
            if rate > best_rate:
                best_count, best_rate = count, rate
        return [ord(char) for char in ahead[:best_count]]


def _bucket(matched: int) -> int:
    return next(length for length in _PRIORS if length <= matched)
