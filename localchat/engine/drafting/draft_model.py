"""A small model with the same tokenizer, as a predictor of the large one."""

from localchat.backends.base import Backend, DraftContext, Logits, Step
from localchat.backends.limits import MAX_STEP_LOGITS, MAX_STEP_TOKENS
from localchat.prompt.prefix import common_prefix
from localchat.prompt.tokenizer import Tokenizer

_PADDING = 512  # tokens, by which two sizes of one vocabulary may differ


def tokenizer_difference(model: Tokenizer, draft: Tokenizer) -> str:
    """In words, or "" if each id means the same to both."""
    if abs(model.size - draft.size) > _PADDING:
        return f"one has {model.size:,} tokens and the other {draft.size:,}"
    for token in range(min(model.size, draft.size)):
        ours, theirs = model.piece(token), draft.piece(token)
        if ours and theirs and ours != theirs:
            spelled = " and ".join(repr(piece.decode(errors="replace")) for piece in (ours, theirs))
            return f"their token {token} is {spelled}"
    return ""


class DraftModel:
    """Sees only the end of a long context, which bounds its memory and the time that it takes to catch up."""

    def __init__(self, backend: Backend, vocab_size: int) -> None:
        """`vocab_size` is the large model's."""
        self._backend, self._vocab_size = backend, vocab_size
        self._held: list[int] = []
        self._public = False
        self._checkpoint = 0, b""  # before the last drafts, if it cannot rewind

    def pending_tokens(self, context: DraftContext) -> int:
        tokens = self._visible(context)
        return len(tokens) - self._reusable(tokens, context.public)

    def start(self, context: DraftContext) -> Logits:
        backend, tokens = self._backend, self._visible(context)
        length = self._reusable(tokens, context.public)
        if backend.can_rewind or not length:
            backend.rewind(0, length)
        elif length < len(self._held):
            backend.restore(0, self._checkpoint[1], length)
        del self._held[length:]
        self._public = context.public
        for at in range(length, len(tokens), MAX_STEP_TOKENS):
            logits = self._run(tokens[at : at + MAX_STEP_TOKENS])
        if not backend.can_rewind:
            self._checkpoint = len(tokens), backend.checkpoint(0)
        return logits

    def extend(self, token: int) -> Logits:
        return self._run([token])

    def _run(self, tokens: list[int]) -> Logits:
        known = [token if token < self._backend.vocab_size else 0 for token in tokens]
        logits: Logits = self._backend.run([Step(0, known, len(self._held), 1)])[0][0, : self._vocab_size]
        self._held += tokens
        return logits

    def _visible(self, context: DraftContext) -> list[int]:
        """The start moves by half of the room at a time, so that what is held seldom has to be processed again."""
        half = (self._backend.window - MAX_STEP_LOGITS) // 2
        return context.tokens[max((len(context.tokens) - 1) // half - 1, 0) * half :]

    def _reusable(self, tokens: list[int], public: bool) -> int:
        """As in the prefix cache, the API server's text never mixes with the user's."""
        length = common_prefix(self._held, tokens[:-1]) if public == self._public else 0
        if self._backend.can_rewind or length == len(self._held):
            return length
        return self._checkpoint[0] if self._checkpoint[0] <= length else 0
