"""Counting tokens at a cost that the context window bounds, however long the text."""

from collections.abc import Callable

_BLOCK = 4096  # characters
_SAMPLES = 16
_EXACT_WINDOWS = 3
_MAX_REMEMBERED = 50_000


class TokenCounter:
    """Exact for a text of up to three windows, and an estimate from samples beyond. Remembers its answers."""

    def __init__(self, exact: Callable[[str], int], window: int) -> None:
        self._exact = exact
        self._ceiling = _EXACT_WINDOWS * window
        self._known: dict[tuple[int, int], int] = {}  # by hash, so that no text is kept

    def __call__(self, text: str) -> int:
        key = len(text), hash(text)
        tokens = self._known.get(key)
        if tokens is None:
            if len(self._known) >= _MAX_REMEMBERED:
                self._known.clear()
            tokens = self._known[key] = self._count(text)
        return tokens

    def _count(self, text: str) -> int:
        if len(text) <= max(self._ceiling * 8, _BLOCK * _SAMPLES):
            return self._exact(text)
        step = len(text) // _SAMPLES
        sampled = sum(self._exact(text[at : at + _BLOCK]) for at in range(0, step * _SAMPLES, step))
        estimate = sampled * len(text) // (_BLOCK * _SAMPLES)
        return estimate if estimate > self._ceiling else self._exact(text)
