"""Draft tokens from a draft model or an MTP head: its likeliest token each time."""

import timeit
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from localchat.backends.base import Backend, DraftContext, DraftPredictor, Logits, Step
from localchat.engine import selftest
from localchat.engine.drafting.drafter import DraftEstimate, DraftToken

# What is assumed until a reply shows otherwise: the share of drafts that is accepted, and that share over the
# predictor's own probability for them. Both are SmolLM2-135M's for the 1.7B.
_PRIOR_ACCEPTANCE, _PRIOR_CALIBRATION, _PRIOR_WEIGHT = 0.75, 1.07, 6
_DECAY = 0.98  # what a verdict still counts for after each token. So a source that was dropped is tried again
_MAX_ACCEPTANCE = 0.98
_USUAL_REPLY = 100  # tokens, over which catching up with the prompt is taken to pay off
_NEGLIGIBLE = 12.0  # nats under the best token


class ProfiledPredictor(NamedTuple):
    """A predictor, with its costs in plain steps of the model."""

    predictor: DraftPredictor
    token_cost: float
    backlog_cost: float  # of each token that it has to catch up on


def measure(predictor: DraftPredictor, backend: Backend, step_seconds: float) -> ProfiledPredictor:
    tokens = selftest.sample_tokens(backend)
    backend.run([Step(0, tokens[:-1], 0, 1)])  # an MTP head needs what the model made of them
    context = DraftContext(0, tokens, public=False, alone=True, room=1)
    try:
        predictor.start(context)
        extending = min(timeit.repeat(lambda: predictor.extend(tokens[0]), number=1, repeat=4))
        afresh = timeit.timeit(lambda: predictor.start(context._replace(public=True)), number=1)
    finally:
        backend.rewind(0, 0)
    return ProfiledPredictor(
        predictor, extending / step_seconds, max(afresh - extending, 0) / len(tokens) / step_seconds
    )


class PredictorSource:
    def __init__(self, profiled: ProfiledPredictor) -> None:
        self._profiled = profiled
        self._unverified: deque[tuple[int, float]] = deque()  # the last drafts, each with the predictor's probability
        self._drafted = self._accepted = self._expected = 0.0

    def add(self, token: int) -> None:
        self._drafted, self._accepted, self._expected = (
            _DECAY * n for n in (self._drafted, self._accepted, self._expected)
        )
        if self._unverified:
            drafted, probability = self._unverified.popleft()
            self._drafted += 1
            self._accepted += drafted == token
            self._expected += probability
            if drafted != token:
                self._unverified.clear()

    def estimate(self, context: DraftContext) -> DraftEstimate:
        predictor, token_cost, backlog_cost = self._profiled
        if not context.alone:  # it holds one reply's context, and would change that for every token
            return DraftEstimate(0, token_cost)
        acceptance = (self._accepted + _PRIOR_ACCEPTANCE * _PRIOR_WEIGHT) / (self._drafted + _PRIOR_WEIGHT)
        catching_up = predictor.pending_tokens(context) * backlog_cost / min(context.room, _USUAL_REPLY)
        return DraftEstimate(min(acceptance, _MAX_ACCEPTANCE), token_cost + catching_up)

    def draft(self, context: DraftContext) -> Iterator[DraftToken]:
        predictor = self._profiled.predictor
        calibration = (self._accepted + _PRIOR_CALIBRATION * _PRIOR_WEIGHT) / (self._expected + _PRIOR_WEIGHT)
        self._unverified.clear()
        logits = predictor.start(context)
        while logits is not None and (likeliest := _likeliest(logits)):
            self._unverified.append(likeliest)
            yield DraftToken(likeliest[0], min(calibration * likeliest[1], _MAX_ACCEPTANCE))
            logits = predictor.extend(likeliest[0])


def _likeliest(logits: Logits) -> tuple[int, float] | None:
    token = int(logits.argmax())
    if not np.isfinite(best := logits[token]):
        return None
    return token, float(1 / np.exp(logits[logits >= best - _NEGLIGIBLE] - best).sum())
