"""Comparing the starts of long sequences."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def common_prefix(first: Sequence[T], second: Sequence[T]) -> int:
    """The length of the start that two lists, or two strings, share. It compares slices, which is fast."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def as_text(tokens: Sequence[int]) -> str:
    """One character for each token, so that `str.find` can search them."""
    return "".join(map(chr, tokens))
