"""The sizes that backends are built for. Unlike `base`, this imports no numpy, so estimating memory stays quick."""

MAX_STEP_TOKENS = 512
MAX_STEP_LOGITS = 64
# A recurrent or sliding-window state takes memory for each sequence, in use or not.
PLAIN_SEQUENCES = 16
STATEFUL_SEQUENCES = 4
DRAFT_WINDOW = 1024 + MAX_STEP_LOGITS  # what a draft model sees of the context, and its drafts
# A model that cannot rewind keeps checkpoints. These bound them over all of its sequences, though one is always kept.
MAX_CHECKPOINTS = 8
MAX_CHECKPOINT_BYTES = 2**30
MAX_EMBEDDING_BYTES = 2**27  # of the images that were last seen


def checkpoint_memory(size: int) -> int:
    """The most that checkpoints of up to `size` bytes take: those that are kept, and one that is being made or used."""
    return max(min(MAX_CHECKPOINTS * size, MAX_CHECKPOINT_BYTES), size) + size
