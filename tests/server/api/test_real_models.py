"""Real weights on both backends, through the real SDKs."""

import json

import openai
import pydantic
import pytest

from tests.server.api.test_recorded_clients import EMBEDDINGS
from tests.server.harness import Server, user

pytestmark = pytest.mark.real

FRANCE = user("What is the capital of France?")
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Paris"]}}, "required": ["city"]}
LONG_TEXT = "The ferry to Tromsø leaves at nine. " * 60
# The first values of what sentence-transformers 6.3 gives.
REFERENCE = {
    "red apple": [-0.012935, 0.00411, -0.035396, 0.044961, -0.016117],
    "green pear": [0.00086, 0.039683, -0.007081, -0.004821, 0.022656],
    LONG_TEXT: [0.052282, -0.025357, 0.041766, -0.033375, 0.068707],
}


class Verdict(pydantic.BaseModel):
    true: bool
    stars: int = pydantic.Field(ge=1, le=5)


@pytest.fixture(scope="module")
def real(real_model, tmp_path_factory):
    arguments = ["-m", real_model.id, "--alias", f"m={real_model.id}", "--window", 512, "--threads", 1]
    with Server(tmp_path_factory.mktemp("home"), *arguments) as server:
        server.ready()
        yield server


def test_every_api_gives_the_same_answer(real):
    with real.openai() as one, real.anthropic() as other:
        reply = one.chat.completions.create(model="m", messages=FRANCE, temperature=0, max_tokens=7, logprobs=True)
        text = reply.choices[0].message.content
        assert "Paris" in text and "".join(token.token for token in reply.choices[0].logprobs.content) == text
        with one.responses.stream(model="m", input=FRANCE, temperature=0, max_output_tokens=7) as stream:
            assert "".join(event.delta for event in stream if event.type == "response.output_text.delta") == text
        with other.messages.stream(model="m", messages=FRANCE, max_tokens=7, extra_body={"temperature": 0}) as stream:
            assert stream.get_final_text() == text
        assert other.messages.count_tokens(model="m", messages=FRANCE).input_tokens == reply.usage.prompt_tokens


def test_schemas_and_required_tools_are_enforced(real):
    with real.openai() as one, real.anthropic() as other:
        reply = one.chat.completions.parse(model="m", messages=FRANCE, response_format=Verdict, seed=1)
        assert 1 <= reply.choices[0].message.parsed.stars <= 5
        asked = {"model": "m", "max_tokens": 60, "tools": [{"name": "weather", "input_schema": CITY}]}
        [call] = other.messages.create(
            messages=FRANCE, tool_choice={"type": "tool", "name": "weather"}, **asked
        ).content
        assert call.name == "weather" and json.dumps(call.input) in ('{"city": "Oslo"}', '{"city": "Paris"}')


def test_embeddings_match_their_reference(home, embedding_model):
    name = embedding_model.id
    with Server(home, "-m", name, "--alias", f"local-embed={name}", "--threads", 1) as server:
        assert "/v1/embeddings" in server.ready()
        texts = ["red apple", "green pear"] * 17 + [LONG_TEXT]  # more than one batch
        with server.openai() as client:
            reply = client.embeddings.with_raw_response.create(model="local-embed", input=texts)
            with pytest.raises(openai.BadRequestError, match="Send text"):
                client.embeddings.create(model="local-embed", input=[[1, 2]])
            recorded = [client.embeddings.create(**request["body"]) for request in EMBEDDINGS]
        for text, row in zip(texts, reply.parse().data, strict=True):
            assert row.embedding[:5] == pytest.approx(REFERENCE[text], abs=1e-4) and len(row.embedding) == 384
        assert reply.headers["X-Localchat-Truncated"] == "To fit the window, cut the end off 1 input."
        assert [(len(one.data), one.usage.prompt_tokens) for one in recorded] == [(2, 8)] * 2
        plain = server.ask("/v1/embeddings", {"input": "red apple"}).json["data"][0]["embedding"]
        assert plain[:5] == pytest.approx(REFERENCE["red apple"], abs=1e-4)
        assert "is an embedding model" in server.chat("hi").json["error"]["message"]
