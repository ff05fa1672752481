"""A model's own multi-token prediction head, as a predictor.

The head is one more layer, with a cache of its own. From a token and the model's hidden state just before it, it
predicts the next token, and a state to go on from.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from localchat.backends.base import DraftContext, Logits, Step
from localchat.backends.gguf.library import lib, take_errors
from localchat.backends.limits import DRAFT_WINDOW, MAX_STEP_LOGITS, MAX_STEP_TOKENS
from localchat.errors import EngineError

_MOST_KEPT = DRAFT_WINDOW - MAX_STEP_LOGITS
State = NDArray[np.float32]


class MtpHead:
    """Knows the latest tokens that one sequence ran alone. Their states reach its cache only when it is to draft."""

    def __init__(self, model: Any, target: Any, params: Any, vocab_size: int) -> None:
        """`target` is the model's context, and `params` are those that it was made with."""
        params.ctx_type, params.n_ctx, params.n_seq_max = lib.LLAMA_CONTEXT_TYPE_MTP, DRAFT_WINDOW, 1
        self._context = lib.llama_init_from_model(model, params)
        if not self._context:
            raise EngineError(f"llama.cpp cannot run its MTP head: {take_errors()}.")
        self._target, self._batch = target, lib.llama_batch_ext_init(self._context)
        self._width, self._vocab_size = lib.llama_model_n_embd_out(model), vocab_size
        lib.llama_set_embeddings_nextn(target, True, False)  # for every token
        lib.llama_set_embeddings_nextn(self._context, True, True)  # for those with logits
        self._sequence = self._first = 0  # `_first` is the position of the first of `_tokens`
        self._tokens: list[int] = []
        self._states: list[State] = []  # after each of `_tokens`
        self._cached = 0  # how many of `_states` the cache holds, each with the token that follows it
        self._next = 0  # the position of the next draft

    def observe(self, steps: Sequence[Step]) -> None:
        """Call it after each run of the model."""
        step = steps[0]
        kept = step.position - self._first
        if len(steps) > 1 or step.sequence != self._sequence or not 0 <= kept <= len(self._tokens):
            self._sequence, self._first, kept = step.sequence, step.position, 0
        del self._tokens[kept:], self._states[kept:]
        self._cached = min(self._cached, max(kept - 1, 0))
        if len(steps) == 1:
            states = lib.llama_get_embeddings_nextn(self._target)
            self._tokens += step.tokens
            self._states += list(np.ctypeslib.as_array(states, (len(step.tokens), self._width)).copy())
        if len(self._tokens) > _MOST_KEPT:
            dropped = len(self._tokens) - _MOST_KEPT // 2
            del self._tokens[:dropped], self._states[:dropped]
            self._first, self._cached = self._first + dropped, 0

    def pending_tokens(self, context: DraftContext) -> int:
        return max(len(self._tokens) - self._cached, 0)

    def start(self, context: DraftContext) -> Logits | None:
        tokens = context.tokens[self._first :] if context.sequence == self._sequence else []
        count = len(tokens) - 1
        if count < 1 or tokens[:count] != self._tokens[:count]:
            self._tokens, self._states = [], []  # the cache was shifted, or the sequence is another's now
            return None
        cached = min(self._cached, count - 1)
        lib.llama_memory_seq_rm(lib.llama_get_memory(self._context), 0, self._first + 1 + cached if cached else -1, -1)
        self._next, self._cached = self._first + 1 + cached, count
        for at in range(cached, count - 1, MAX_STEP_TOKENS):
            end = min(at + MAX_STEP_TOKENS, count - 1)
            self._run(tokens[at + 1 : end + 1], self._states[at:end], wants_logits=False)
        return self._predict(tokens[count], self._states[count - 1])

    def extend(self, token: int) -> Logits:
        state = np.ctypeslib.as_array(lib.llama_get_embeddings_nextn(self._context), (self._width,))
        return self._predict(token, state.copy())

    def _predict(self, token: int, state: State) -> Logits:
        """In a step of its own: after a longer one, llama.cpp gives the state of its first token."""
        self._run([token], [state], wants_logits=True)
        return np.ctypeslib.as_array(lib.llama_get_logits(self._context), (self._vocab_size,))

    def _run(self, tokens: list[int], states: list[State], wants_logits: bool) -> None:
        batch = self._batch
        lib.llama_batch_ext_clear(batch)
        for token, state in zip(tokens, states, strict=True):
            index = lib.llama_batch_ext_add_token(batch, 0, token)
            row = lib.llama_embd(state.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), 1, self._width)
            lib.llama_batch_ext_set_embd_state(batch, index, row)
            lib.llama_batch_ext_set_pos(batch, index, (ctypes.c_int32 * 1)(self._next))
            lib.llama_batch_ext_set_output_logits(batch, index, wants_logits)
            self._next += 1
        if status := lib.llama_process(self._context, lib.LLAMA_PROCESS_TYPE_DECODE, batch):
            raise EngineError(f"llama.cpp failed in the MTP head with status {status}: {take_errors()}.")

    def close(self) -> None:
        lib.llama_batch_ext_free(self._batch)
        lib.llama_free(self._context)
