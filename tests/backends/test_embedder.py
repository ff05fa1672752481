import json

import numpy as np
import pytest
import torch
from transformers import BertConfig, BertModel, BertTokenizer

from localchat.backends.base import BackendSetup
from localchat.backends.torch.embedder import Embedder
from localchat.errors import ModelError

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cat", "dog"]


@pytest.fixture
def bert(tmp_path):
    """A tiny encoder, saved in tmp_path."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = BertModel(BertConfig(vocab_size=len(WORDS), **sizes)).eval()
    model.save_pretrained(tmp_path)
    BertTokenizer({word: token for token, word in enumerate(WORDS)}).save_pretrained(tmp_path)
    (tmp_path / "1_Pooling").mkdir()
    return model


def embedder(folder, pooling, modules=("Transformer", "Pooling", "Normalize")):
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    (folder / "modules.json").write_text(json.dumps([{"type": f"sentence_transformers.models.{m}"} for m in modules]))
    return Embedder(folder, BackendSetup("cpu", "float32"), 1)


@pytest.mark.parametrize(
    ("pooling", "rows"),
    [
        ({}, slice(None)),
        ({"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}, slice(None)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, slice(1)),
        ({"pooling_mode": "cls"}, slice(1)),
        ({"pooling_mode_lasttoken": True}, slice(-1, None)),
    ],
)
def test_vectors_are_pooled_as_the_models_files_say(bert, tmp_path, pooling, rows):
    found = embedder(tmp_path, pooling).embed(["cat", "dog dog dog"]).rows[0]
    with torch.inference_mode():
        wanted = bert(torch.tensor([[2, 5, 3]])).last_hidden_state[0, rows].mean(0)
    assert np.frombuffer(found, "<f4") == pytest.approx((wanted / wanted.norm()).numpy(), abs=1e-5)


def test_a_model_whose_vectors_would_be_wrong_is_refused(bert, tmp_path):
    with pytest.raises(ModelError, match="pools by max"):
        embedder(tmp_path, {"pooling_mode_max_tokens": True})
    with pytest.raises(ModelError, match="has a Dense module"):
        embedder(tmp_path, {}, ["Transformer", "Pooling", "Dense"])
