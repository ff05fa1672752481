"""The recall model on numpy, against transformers."""

from pathlib import Path

import numpy as np
import pytest
import tokenizers
from hypothesis import example, given
from hypothesis import strategies as st

from localchat.engine.encoder.bpe import RankedBpe
from localchat.engine.encoder.loading import open_encoder

pytestmark = pytest.mark.real

TEXTS = [
    "Wo liegt der Schlüssel?",
    "船屋的门锁密码是48213。",
    "def f(x):\n\treturn x  # 🚆",
    "A long line, again. " * 35,
]


@pytest.fixture(scope="module")
def both_tokenizers(recall_encoder):
    path = Path(recall_encoder.path, "tokenizer.json")
    return RankedBpe.read(path), tokenizers.Tokenizer.from_file(str(path))


@pytest.fixture(scope="module")
def expected(recall_encoder, both_tokenizers):
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(recall_encoder.path, dtype=torch.float32)
    with torch.no_grad():
        rows = [model(torch.tensor([both_tokenizers[1].encode(text).ids]))[0][0, 0] for text in TEXTS]
    return torch.nn.functional.normalize(torch.stack(rows)).numpy()


@given(st.sampled_from(TEXTS) | st.text(st.characters(exclude_categories=["Cs"]), max_size=60))
@example("¬\U0006c000")  # a byte that the vocabulary lacks
def test_tokens_are_the_librarys(both_tokenizers, text):
    ours, theirs = both_tokenizers
    assert ours.encode(text) == theirs.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize(("own_kernels", "least_cosine"), [(False, 0.9999), (True, 0.99)])
def test_vectors_are_those_of_transformers(recall_encoder, expected, own_kernels, least_cosine):
    encoder = open_encoder(Path(recall_encoder.path), 2, own_kernels)
    found = np.stack([np.frombuffer(row, "<f4") for row in encoder.embed(TEXTS).rows])
    assert bool(encoder.kernels) == own_kernels
    assert (found * expected).sum(1).min() > least_cosine


def test_another_kind_of_model_is_left_to_torch(embedding_model):
    assert open_encoder(Path(embedding_model.path), 2, True) is None
