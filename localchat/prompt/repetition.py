"""Noticing that a model is stuck in a loop: its reply ends with one block, repeated verbatim.

Sizes are in UTF-8 bytes, which follow token counts across languages better than characters do.
"""

_MIN_LOOP_BYTES = 1024  # more than any rule, border or row of a table
_SENTENCE_REPEATS = 24  # more than "write it 20 times"
_LONG_LOOP_BYTES = 3072  # a loop of this length needs fewer repeats
_MIN_REPEATS = 5  # more than a chorus
_ROW_REPEATS = 40  # for a row of a grid or a drawing
_ROW_ALPHABET = 12  # distinct bytes: a block with fewer is such a row
_WINDOW = 16_384  # so the longest block is a fifth of this
_CHECK_EVERY = 32


class LoopDetector:
    """Checks at fixed offsets in the text, so the result does not depend on how that is split into pieces."""

    def __init__(self) -> None:
        self._tail = b""  # the end of what has been checked
        self._unchecked = b""
        self._looping = False

    def feed(self, text: str) -> bool:
        """Take the reply's next piece. Once true, it stays true."""
        data = self._unchecked + text.encode(errors="replace")
        whole = len(data) - len(data) % _CHECK_EVERY
        self._unchecked = data[whole:]
        for start in range(0, whole, _CHECK_EVERY):
            if self._looping:
                break
            self._tail = self._tail[_CHECK_EVERY - _WINDOW :] + data[start : start + _CHECK_EVERY]
            self._looping = _ends_in_loop(self._tail)
        return self._looping


def _ends_in_loop(text: bytes) -> bool:
    # In a loop, once `size` is a block or more, the nearest earlier copy of the last `size` bytes is one block back.
    size = _MIN_LOOP_BYTES // 2
    while (earlier := text.rfind(text[-size:], 0, -1)) >= 0:
        period = len(text) - size - earlier
        length = _loop_length(text[-period:])
        if length <= len(text) and text.endswith(text[-length:-period]):
            return True
        size *= 2
    return False


def _loop_length(block: bytes) -> int:
    """How many bytes of this block, repeated, make a loop."""
    size = len(block)
    if len(set(block)) < _ROW_ALPHABET:
        return max(size * _ROW_REPEATS, _MIN_LOOP_BYTES)
    return max(min(size * _SENTENCE_REPEATS, _LONG_LOOP_BYTES), size * _MIN_REPEATS, _MIN_LOOP_BYTES)
