from collections import Counter

import numpy as np
import pytest

from localchat.engine.sampler import NotFiniteError, Sampler
from localchat.messages import Sampling

CHANCES = np.array([0.1, 0.5, 0.05, 0.3, 0.05])
LOGITS = np.log(CHANCES).astype(np.float32) + 7


def shares(bias=None, draws=3000, history=(), **sampling):
    sampler = Sampler(Sampling(**{"temperature": 1, "seed": 1} | sampling), bias or {})
    counts = Counter(sampler.sample(LOGITS, history) for _ in range(draws))
    return np.array([counts[token] for token in range(len(LOGITS))]) / draws


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"top_k": 2}, [0, 5, 0, 3, 0]),
        ({"top_p": 0.85}, [1, 5, 0, 3, 0]),
        ({"top_p": 0}, [0, 1, 0, 0, 0]),
        ({"min_p": 0.5}, [0, 5, 0, 3, 0]),
        ({"bias": {1: -100}}, [2, 0, 1, 6, 1]),
    ],
)
def test_draws_follow_the_distribution(sampling, weights):
    wanted = np.array(weights) / np.sum(weights)
    found = shares(**sampling)
    assert np.abs(found - wanted).max() < 0.03
    assert not found[wanted == 0].any()


def test_penalties_turn_a_greedy_choice():
    assert shares(temperature=0, draws=1, repetition_penalty=1.5, history=[1])[3] == 1
    assert shares(temperature=0, draws=2, presence_penalty=1).tolist() == [0, 0.5, 0, 0.5, 0]
    assert shares(temperature=0, draws=50, frequency_penalty=2).min() > 0.1


def test_a_seed_repeats_and_no_seed_does_not():
    def draws(seed):
        sampler = Sampler(Sampling(temperature=1, seed=seed), {})
        return [sampler.sample(LOGITS, ()) for _ in range(60)]

    assert draws(-5) == draws(-5) != draws(6)
    assert draws(None) != draws(None)


def test_nan_is_never_sampled_from():
    with pytest.raises(NotFiniteError):
        Sampler(Sampling(temperature=1), {}).sample(LOGITS * np.nan, ())
