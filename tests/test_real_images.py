"""SmolVLM-256M. The picture is a strip, which is five tiles where a photo is thirteen."""

import base64
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from localchat.messages import Message, ModelSpec, Request
from tests.conftest import run
from tests.engines import GREEDY, Engine
from tests.pictures import image, picture, saved
from tests.server.harness import Server

pytestmark = pytest.mark.real

QUESTION = "What number is this?"


def test_ask_reads_a_number_and_after_a_restart_encodes_nothing(vision_model, tmp_path):
    def ask(*arguments):
        done = run("ask", "-m", vision_model.id, "--json", "--temperature", 0, "--max-tokens", 16, *arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    picture("4271").save(tmp_path / "number.JPG", "JPEG")
    first = ask("-f", tmp_path / "number.JPG", QUESTION)
    assert "4271" in first["text"]
    assert "encoded 1 image" in first["timings"]["why"]
    (tmp_path / "number.JPG").unlink()
    run("stop")
    second = ask("-c", "What colour is it?")
    assert second["usage"]["prompt_tokens_details"]["cached_tokens"] >= first["usage"]["prompt_tokens"]
    assert "encoded 1 image" not in second["timings"]["why"]


def test_the_api_server_reads_a_number(vision_model, home):
    url = f"data:image/png;base64,{base64.b64encode(saved(picture('9035'))).decode()}"
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": QUESTION}]
    with (
        Server(home, "--alias", f"m={vision_model.id}", "-m", vision_model.id, "--window", 1024) as server,
        server.openai() as client,
    ):
        messages = [{"role": "user", "content": parts}]
        reply = client.chat.completions.create(model="m", messages=messages, temperature=0, max_tokens=16)
    assert "9035" in reply.choices[0].message.content


def test_float32_logits_agree_with_transformers(full_vision_model, tmp_path, monkeypatch):
    """With tiles half as many a side, to be quick: two and the overview."""
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    monkeypatch.setattr("localchat.hardware.cpu_has_bfloat16", lambda: False)
    folder = shutil.copytree(full_vision_model.path, tmp_path / "model", copy_function=_link)
    settings = json.loads((folder / "preprocessor_config.json").read_text()) | {"size": {"longest_edge": 1024}}
    (folder / "preprocessor_config.json").unlink()
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))

    processor = AutoProcessor.from_pretrained(folder)
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}]
    text = processor.apply_chat_template(chat, add_generation_prompt=True)
    inputs = processor(text=text, images=[picture()], return_tensors="pt")
    with torch.inference_mode():
        wanted = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)(**inputs).logits[0, -1]

    model = ModelSpec(str(folder), str(folder), "torch", "full")
    engine = Engine(model, threads=2, kernels=False)
    engine.together(Request((Message("user", QUESTION, images=(image(),)),), sampling=GREEDY, max_tokens=1))
    count, found = engine.engine._cache.slots[-1].prompt_logits
    assert count == inputs["input_ids"].shape[1]
    assert np.abs(found - wanted.numpy()).max() < 1e-3


def _link(source, target):
    Path(target).symlink_to(source)
