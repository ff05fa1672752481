"""Which passages answer a question, by their words and their meaning together, and whether any does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from localchat.prompt.words import Scores, WordScores

# A message that is about as near to one of these as to any passage asks for none, whatever its language.
SMALL_TALK = (
    "Thank you.",
    "OK, good.",
    "Hello!",
    "Make it shorter, please.",
    "Say that again in another way.",
    "Go on.",
    "That is wrong, try again.",
    "Translate that.",
    "Explain that in more detail.",
    "Are you sure?",
)
MAX_HITS = 32
_WORDS_WEIGHT = 10  # against the z-score of the cosine
_FROM_PREVIOUS, _FROM_NEXT = 0.4, 0.2  # of a neighbour's score, as an answer often follows the words of its question
_WEAKEST = 0.35  # of the best score
_LEAST_COVERAGE, _AMPLE_COVERAGE = 0.28, 0.5
_SUFFICIENT_COVERAGE = 0.6  # in a long text, half of a short question's words often meet by chance
# The distance to the nearest passage, over that to the nearest small talk. More is allowed with ample coverage.
_MOST_DISTANCE, _MOST_DISTANCE_WITH_WORDS = 0.87, 1.1
_BY_MEANING_ALONE = 3  # passages, unless the words suffice, as chance words would bury a paraphrase


class Meaning(NamedTuple):
    cosines: Scores  # of the question with each sentence; NaN where that has no vector yet
    owners: Sequence[int] | NDArray[np.integer]  # the index of each sentence's passage
    small_talk: float  # the question's highest cosine with SMALL_TALK


class RankedPassage(NamedTuple):
    passage: int
    score: float  # the best has 1


def with_neighbours(scores: Scores, follows: NDArray[np.bool_] | None = None) -> Scores:
    """`follows` says whether each passage is of the same text as the one before it. By default all are."""
    shared, linked = scores.copy(), True if follows is None else follows[1:]
    shared[1:] += _FROM_PREVIOUS * scores[:-1] * linked
    shared[:-1] += _FROM_NEXT * scores[1:] * linked
    return shared


def words_suffice(words: WordScores) -> bool:
    """Whether a passage has so much of the question that meaning would add little."""
    return bool(words.coverage.max(initial=0) >= _SUFFICIENT_COVERAGE)


def rank(
    words: WordScores, meaning: Meaning | None, follows: NDArray[np.bool_] | None = None, trust_words: bool = False
) -> list[RankedPassage]:
    """The passages worth quoting, the most wanted first. None if nothing is relevant.

    With `trust_words`, a passage that has most of the question's words is relevant, whatever they mean.
    """
    scores, nearest = words.scores * _WORDS_WEIGHT, []
    coverage = words.coverage.max(initial=0)
    relevant = coverage >= _LEAST_COVERAGE
    if meaning and (known := ~np.isnan(meaning.cosines)).any():
        cosines, owners = meaning.cosines[known], np.asarray(meaning.owners)[known]
        # While vectors are missing, the best of those at hand is often not the best.
        scores += np.float32(known.mean()) * _z_scores(cosines, owners, len(scores))
        distances = (1 - cosines) / max(1 - meaning.small_talk, 1e-6)
        near, is_ample = np.flatnonzero(distances < _MOST_DISTANCE), coverage >= _AMPLE_COVERAGE
        nearest = owners[near[_best_distinct(cosines[near], 1 if words_suffice(words) else _BY_MEANING_ALONE)]].tolist()
        allowed = _MOST_DISTANCE_WITH_WORDS if is_ample else _MOST_DISTANCE
        relevant = distances.min() < allowed or (relevant and not known.all()) or (is_ample and trust_words)
    if not relevant:
        return []
    scores = with_neighbours(scores, follows)
    scores /= max(scores.max(), 1e-6)
    ranked = [at for at in _best(scores, MAX_HITS).tolist() if scores[at] >= _WEAKEST]
    return [RankedPassage(at, float(scores[at])) for at in dict.fromkeys([*ranked[:3], *nearest, *ranked[3:]])]


def _z_scores(cosines: Scores, owners: NDArray[np.integer], count: int) -> Scores:
    """For each passage, of its nearest sentence and its mean together. 0 for one that has no vector."""
    sizes, best = np.bincount(owners, minlength=count), np.full(count, -1, np.float32)
    np.maximum.at(best, owners, cosines)
    values = (best + np.bincount(owners, cosines, count) / np.maximum(sizes, 1))[sizes > 0]
    scores = np.zeros(count, np.float32)
    scores[sizes > 0] = (values - values.mean()) / max(values.std(), 1e-6)
    return scores


def _best(scores: Scores, number: int) -> NDArray[np.intp]:
    """Of equal scores the later wins, as it may correct the earlier."""
    return np.argsort(scores, kind="stable")[: -number - 1 : -1]


def _best_distinct(cosines: Scores, number: int) -> NDArray[np.intp]:
    """Copies of a sentence, such as a page header, have one cosine. Only the last counts."""
    from_end = np.unique(cosines[::-1], return_index=True)[1]
    return len(cosines) - 1 - from_end[: -number - 1 : -1]
