"""Which questions wait for their text's vectors. The recall model answers at once, but claims a slow CPU's speed."""

import numpy as np
import pytest

from localchat.messages import Compare, LoadOptions, ModelSpec, Notice, Request
from localchat.server.recall.encoder import EncoderClient
from localchat.server.recall.service import RecallService


async def embed(encoder, texts):
    encoder.chars_per_second = 8_000
    return [np.full(4, 0.5, "<f4").tobytes() for _ in texts]


@pytest.mark.parametrize(
    ("kilobytes", "is_needed", "waits"), [(90, True, True), (90, False, False), (500, True, False), (2000, True, False)]
)
async def test_a_question_waits_if_its_words_fail_and_the_text_is_not_too_long(
    kilobytes, is_needed, waits, tmp_path, monkeypatch
):
    monkeypatch.setattr(EncoderClient, "embed", embed)
    (tmp_path / "config.json").write_text("{}")
    request = Request((), recall_model=ModelSpec("recall", str(tmp_path), "torch", "full", "recall"))
    texts, events = [f"Sentence {number}.".ljust(100) for number in range(10 * kilobytes)], []
    service = RecallService(LoadOptions(), is_replying=lambda: True)
    compared = await service.compare(request, Compare("Which?", texts, is_needed), events.append)
    left = service.describe()
    await service.stop()
    notices = [event.text for event in events if isinstance(event, Notice)]
    if waits:
        assert np.frombuffer(compared.cosines, np.float32) == pytest.approx([1] * len(texts)) and not notices
    else:
        [job], [notice] = left, notices
        assert job.done < job.total / 10 and "recall went by words" in notice
