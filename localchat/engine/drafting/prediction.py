"""Draft tokens from a draft model or an MTP head: its likeliest token each time."""

import timeit
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from localchat.backends.base import Backend, DraftContext, DraftPredictor, Logits, Step
from localchat.engine import selftest
from localchat.engine.drafting.drafter import DraftToken, Forecast

# What is assumed until a reply shows otherwise: the share of drafts that is accepted, and that share over the
# predictor's own probability for them. Both are SmolLM2-135M's for the 1.7B.
_PRIOR_CHANCE, _PRIOR_TRUST, _PRIOR_WEIGHT = 0.75, 1.07, 6
_MEMORY = 0.98  # what a verdict still counts for after each token. So a source that was dropped is tried again
_MOST_CHANCE = 0.98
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


class Prediction:
    def __init__(self, timed: ProfiledPredictor) -> None:
        self._timed = timed
        self._waiting: deque[tuple[int, float]] = deque()  # the last drafts, each with the predictor's probability
        self._tried = self._right = self._expected = 0.0

    def add(self, token: int) -> None:
        self._tried, self._right, self._expected = (_MEMORY * n for n in (self._tried, self._right, self._expected))
        if self._waiting:
            drafted, probability = self._waiting.popleft()
            self._tried += 1
            self._right += drafted == token
            self._expected += probability
            if drafted != token:
                self._waiting.clear()

    def forecast(self, context: DraftContext) -> Forecast:
        predictor, token_cost, backlog_cost = self._timed
        if not context.alone:  # it holds one reply's context, and would change that for every token
            return Forecast(0, token_cost)
        chance = (self._right + _PRIOR_CHANCE * _PRIOR_WEIGHT) / (self._tried + _PRIOR_WEIGHT)
        catching_up = predictor.pending_tokens(context) * backlog_cost / min(context.room, _USUAL_REPLY)
        return Forecast(min(chance, _MOST_CHANCE), token_cost + catching_up)

    def draft(self, context: DraftContext) -> Iterator[DraftToken]:
        predictor = self._timed.predictor
        trust = (self._right + _PRIOR_TRUST * _PRIOR_WEIGHT) / (self._expected + _PRIOR_WEIGHT)
        self._waiting.clear()
        logits = predictor.start(context)
        while logits is not None and (likeliest := _likeliest(logits)):
            self._waiting.append(likeliest)
            yield DraftToken(likeliest[0], min(trust * likeliest[1], _MOST_CHANCE))
            logits = predictor.extend(likeliest[0])


def _likeliest(logits: Logits) -> tuple[int, float] | None:
    token = int(logits.argmax())
    if not np.isfinite(best := logits[token]):
        return None
    return token, float(1 / np.exp(logits[logits >= best - _NEGLIGIBLE] - best).sum())
