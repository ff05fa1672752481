import json
import shutil

import pytest

from localchat.backends.folder_text import read_text
from localchat.messages import Sampling


@pytest.mark.parametrize(
    ("generation", "wanted"),
    [
        ({"temperature": 0.6, "top_k": -1, "top_p": "wide"}, Sampling(temperature=0.6)),
        ({"temperature": 0.6, "top_k": 20.0, "do_sample": False}, Sampling(temperature=0, top_k=20)),
    ],
)
def test_a_models_sampling_defaults_count_only_where_they_make_sense(tiny, tmp_path, generation, wanted):
    shutil.copy(f"{tiny('llama', 'torch').path}/tokenizer.json", tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps(generation))
    assert read_text(tmp_path).sampling == wanted
