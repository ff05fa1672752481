"""Draft tokens by n-gram lookup: the text may go on as it did the last time that it looked like this."""

from collections.abc import Iterator, Sequence

from localchat.backends.base import DraftContext
from localchat.engine.drafting.drafter import DraftToken
from localchat.prompt.images import is_placeholder
from localchat.prompt.prefix import as_text

# Lengths of match, longest first, each with the share of draft tokens accepted, until this reply shows otherwise.
_PRIORS = {24: 0.99, 12: 0.96, 8: 0.9, 5: 0.75, 3: 0.45, 2: 0.25}
_PRIOR_WEIGHT = 6  # in draft tokens
_SHORT, _LIKELY, _LONG = 2, 5, 8
_EDIT_TOKENS = 8


class NgramLookup:
    """Learns from every token, drafted or not."""

    def __init__(self, tokens: Sequence[int]) -> None:
        self._text = as_text(tokens)
        self._accepted = {length: share * _PRIOR_WEIGHT for length, share in _PRIORS.items()}
        self._drafted = dict.fromkeys(_PRIORS, float(_PRIOR_WEIGHT))
        self._source = self._matched = 0  # the text's last `_matched` tokens also stand before `_source`
        self._left_at = 0  # where a long match last broke off
        self._prompt_length = len(tokens)

    def add(self, token: int) -> None:
        char = chr(token)
        self._text += char
        if self._matched:
            accepted = self._text[self._source] == char
            self._accepted[_bucket(self._matched)] += accepted
            self._drafted[_bucket(self._matched)] += 1
            if accepted:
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

    def estimate(self, context: DraftContext) -> None:
        return None

    def draft(self, context: DraftContext) -> Iterator[DraftToken]:
        for at in range(self._source, len(self._text)) if self._matched else ():
            if is_placeholder(ord(self._text[at])):
                return
            bucket = _bucket(self._matched + at - self._source)
            yield DraftToken(ord(self._text[at]), self._accepted[bucket] / self._drafted[bucket])


def _bucket(matched: int) -> int:
    return next(length for length in _PRIORS if length <= matched)
