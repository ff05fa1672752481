"""The sizes that backends are built for. Unlike `base`, this imports no numpy, so estimating memory stays quick."""

MAX_STEP_TOKENS = 512
MAX_STEP_LOGITS = 64
# A recurrent or sliding-window state takes memory for each sequence, in use or not.
PLAIN_SEQUENCES = 16
STATEFUL_SEQUENCES = 4
DRAFT_WINDOW = 1024 + MAX_STEP_LOGITS  # what a draft model sees of the context, and its drafts
