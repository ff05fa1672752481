"""Which checkpoints are kept, of a model that cannot rewind: in a slot, over all slots, and on disk."""

from collections.abc import Sequence
from dataclasses import replace

from localchat.backends.limits import MAX_CHECKPOINT_BYTES, MAX_CHECKPOINTS
from localchat.engine.slot import Contents, Slot

_MAX_IN_A_SLOT = 4
_MAX_BYTES_ON_DISK = 2**27  # for one chat


def trim_checkpoints(slots: Sequence[Slot]) -> None:
    """`slots` has the least recently used first. They lose theirs in that order, but every slot's best goes last."""
    kept: list[tuple[int, Contents, int]] = []
    for slot in sorted(slots, key=lambda slot: slot.busy)[::-1]:
        kept += [(rank, slot.contents, end) for rank, end in enumerate(_best_first(slot.contents))]
    kept.sort(key=lambda one: one[0] > 0)
    count = size = 0
    for rank, contents, end in kept:
        own = len(contents.checkpoints[end])
        if count and (rank >= _MAX_IN_A_SLOT or count == MAX_CHECKPOINTS or size + own > MAX_CHECKPOINT_BYTES):
            del contents.checkpoints[end]
        else:
            count, size = count + 1, size + own


def for_disk(contents: Contents) -> Contents:
    """With the best checkpoint, and others that fit. One at the very end would only repeat the saved state."""
    kept: dict[int, bytes] = {}
    for end in _best_first(contents):
        size = sum(map(len, kept.values())) + len(contents.checkpoints[end])
        if end < len(contents.tokens) and (not kept or size <= _MAX_BYTES_ON_DISK):
            kept[end] = contents.checkpoints[end]
    return replace(contents, checkpoints=kept)


def _best_first(contents: Contents) -> list[int]:
    ends = dict.fromkeys((*contents.branch_points, *sorted(contents.checkpoints, reverse=True)))
    return [end for end in ends if end in contents.checkpoints]
