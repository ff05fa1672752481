"""What a model must show before it is called ready, and what its steps cost on this machine."""

import itertools
import time
import timeit
from typing import NamedTuple

import numpy as np

from localchat.backends.base import Backend, Logits, Step
from localchat.backends.limits import MAX_STEP_LOGITS, MAX_STEP_TOKENS
from localchat.engine.drafting.drafter import CheckpointCost
from localchat.engine.sampler import log_softmax
from localchat.errors import ModelError

_TEXT = "The cat sat on the mat, and the dog lay by the door until the sun went down over the quiet old town at last."
_PROMPT = 8  # tokens
_SHIFT_BY = 100
_MAX_SHIFT_KL = 0.02
_CHUNK_SECONDS = 2.0
_TIMED_SIZES = (1, 2, 4, 16)


class StepProfile(NamedTuple):
    step_seconds: float  # of a plain step
    costs: list[float]  # of a step with 0, 1, 2... draft tokens, in plain steps
    chunk: int  # prompt tokens in a step, which is also how long a cancelled request may run on
    shared_chunk: int  # the same, when others are waiting for the step to end
    checkpoint: CheckpointCost | None  # if a step with draft tokens needs one


def check(backend: Backend) -> Logits:
    """One prompt step and one cached step. Returns the second's logits."""
    tokens = sample_tokens(backend)
    rows = _run(backend, tokens[:_PROMPT], 0), _run(backend, tokens[_PROMPT : _PROMPT + 1], _PROMPT)
    backend.rewind(0, 0)
    # Some models mask unused tokens with minus infinity, so only the best logit has to be finite.
    if not all(np.isfinite(row.max()) and row.max() > row.min() for row in rows):
        raise ModelError("Its logits were blank or not numbers.")
    return rows[1]


def shift_is_correct(backend: Backend, expected: Logits) -> bool:
    """Text that is processed at later positions and shifted back must give what `check` saw."""
    tokens = sample_tokens(backend)
    _run(backend, tokens[:_PROMPT], _SHIFT_BY)
    backend.shift(0, 0, _SHIFT_BY)
    shifted = _run(backend, tokens[_PROMPT : _PROMPT + 1], _PROMPT)
    backend.rewind(0, 0)
    return bool(divergence(expected, shifted) < _MAX_SHIFT_KL)


def divergence(wanted: Logits, found: Logits) -> Logits:
    """The KL of each row of logits, which is NaN where `found` has a NaN."""
    with np.errstate(invalid="ignore"):
        p, q = (np.maximum(log_softmax(rows), -100) for rows in (wanted, found))
    return np.asarray((np.exp(p) * (p - q)).sum(axis=-1))


def timed_step(backend: Backend, size: int, tries: int = 3) -> tuple[Logits, float]:
    """A busy moment would mislead every later reply, so a step that is quick enough is timed again."""
    # A recurrent layer runs its first token as a prompt, which can take much longer than a reply's token does.
    tokens, start = sample_tokens(backend), int(size == 1 and backend.drafts_need_checkpoint)
    step, trials = Step(0, tokens[start : start + size], start, size), list[float]()
    while len(trials) < tries and sum(trials) < 0.3:
        if start:
            _run(backend, tokens[:start], 0)
        started = time.perf_counter()
        [logits] = backend.run([step])
        trials.append(time.perf_counter() - started)
        backend.rewind(0, 0)
    return np.array(logits), min(trials)


def profile_steps(backend: Backend, in_tiles: bool) -> StepProfile:
    seconds = list(itertools.accumulate((timed_step(backend, size)[1] for size in _TIMED_SIZES), max))
    chunk = min(max(int(_CHUNK_SECONDS / _per_token(seconds)) // 64 * 64, 128), MAX_STEP_TOKENS)
    checkpoint = _checkpoint_cost(backend, seconds[0]) if backend.drafts_need_checkpoint else None
    return StepProfile(seconds[0], step_costs(seconds, in_tiles), chunk, chunk // 4, checkpoint)


def _checkpoint_cost(backend: Backend, step_seconds: float) -> CheckpointCost:
    _run(backend, sample_tokens(backend)[:1], 0)
    checkpoint = backend.checkpoint(0)
    taking, restoring = (
        min(timeit.repeat(work, number=1, repeat=2)) / step_seconds
        for work in (lambda: backend.checkpoint(0), lambda: backend.restore(0, checkpoint, 1))
    )
    backend.rewind(0, 0)
    return CheckpointCost(taking, restoring)


def step_costs(seconds: list[float], in_tiles: bool = True) -> list[float]:
    """For every size of step, from the times of those measured. The stock kernels work `in_tiles`, and ours do not."""
    longest = seconds[-1] + _per_token(seconds) * (MAX_STEP_LOGITS - _TIMED_SIZES[-1])
    sizes = [_padded(size) if in_tiles else size for size in range(1, MAX_STEP_LOGITS + 1)]
    curve = np.interp(sizes, [*_TIMED_SIZES, MAX_STEP_LOGITS], [*seconds, longest])
    return [float(cost) / seconds[0] for cost in curve]


def _per_token(seconds: list[float]) -> float:
    return max((seconds[-1] - seconds[-2]) / (_TIMED_SIZES[-1] - _TIMED_SIZES[-2]), seconds[0] / 100)


def _padded(size: int) -> int:
    """What a step is charged as, so that drafts fill the kernels' tiles: 4 rows for weights, and 64 for attention."""
    tile = 1 if size <= 2 else 4 if size <= 32 else 64
    return size + -size % tile


def sample_tokens(backend: Backend) -> list[int]:
    return backend.text.tokenizer.encode_text(_TEXT)


def _run(backend: Backend, tokens: list[int], position: int) -> Logits:
    return np.array(backend.run([Step(0, tokens, position, 1)])[0][0])
