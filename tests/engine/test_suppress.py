import json

import pytest

from localchat.backends.loading import open_text
from localchat.messages import Sampling
from localchat.models.quantize import quantize
from localchat.models.weights import examine
from tests.engines import Engine
from tests.tiny_models import VOCAB_SIZE, tiny_model


@pytest.mark.parametrize("quant", ["full", "int8", "q8_0"])
def test_suppressed_tokens_are_never_sampled(tmp_path, quant):
    """Gemma 4 names its image and audio markers so."""
    path = tiny_model("llama", tmp_path)
    allowed = open_text(examine(path).spec("tiny")).tokenizer.encode_text("x7!")
    suppressed = [token for token in range(-1, VOCAB_SIZE + 5) if token not in allowed]
    (path / "generation_config.json").write_text(json.dumps({"suppress_tokens": suppressed}))
    if quant != "full":
        quantize(source := path, quant, path := source.with_name(f"made{'.gguf' * (quant == 'q8_0')}"), lambda _: None)
    engine = Engine(examine(path).spec("tiny"))
    for temperature in (0, 2):
        sampling = Sampling(temperature=temperature, seed=0)
        reply = engine.ask("hello", max_tokens=20, sampling=sampling, logit_bias={suppressed[50]: 100})
        assert len(reply.text) == 20 and set(reply.text) <= set("x7!")
