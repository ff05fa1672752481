"""Requests as six real clients sent them. The answers are checked against the SDKs' own types."""

import json
from pathlib import Path

import pytest
from anthropic.types import Message
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types import Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response

from tests.server.harness import call_text

RECORDED = [json.loads(line) for line in Path(__file__).with_name("client-requests.jsonl").read_bytes().splitlines()]
EMBEDDINGS = [request for request in RECORDED if request["path"] == "/v1/embeddings"]  # see test_real_models.py
REVIEW = {"summary": "It subtracts.", "issues": [{"line": 1, "severity": "high", "fix": None}]}
DOG = {"name": "Rex", "age": 3}


def expected(body):
    """The right answer: a text, or a call."""
    asked = json.dumps(body.get("messages") or body["input"])
    if "Review:" in asked:
        tools = body.get("tools")
        return (tools[0]["function"]["name"], REVIEW) if tools else json.dumps(REVIEW)
    if "weather in Oslo" in asked:
        return "It rains." if "rain" in asked else ("get_weather", {"city": "Oslo"})
    return json.dumps(DOG) if "dog" in asked else "An answer."


def read_chat(reply):
    if reply.events:
        state = ChatCompletionStreamState()
        for event in reply.events:
            state.handle_chunk(ChatCompletionChunk.model_validate(event))
    completion = state.current_completion_snapshot if reply.events else ChatCompletion.model_validate(reply.json)
    message = completion.choices[0].message
    return message.content or (
        message.tool_calls[0].function.name,
        json.loads(message.tool_calls[0].function.arguments),
    )


def read_response(reply):
    response = Response.model_validate(reply.events[-1]["response"] if reply.events else reply.json)
    return response.output_text or (response.output[0].name, json.loads(response.output[0].arguments))


def read_message(client, body):
    if body.get("stream"):
        with client.messages.stream(**{name: value for name, value in body.items() if name != "stream"}) as stream:
            message = stream.get_final_message()
    else:
        message = client.messages.create(**body)
    [block] = Message.model_validate(message.to_dict()).content
    return block.text if block.type == "text" else (block.name, block.input)


@pytest.mark.parametrize(
    "recorded", [r for r in RECORDED if r not in EMBEDDINGS], ids=lambda r: f"{r['client'].split()[0]}: {r['what']}"
)
def test_a_recorded_request_gets_the_right_answer(server, script, anthropic_client, recorded):
    path, body = recorded["path"], recorded["body"]
    if path == "/v1/models":
        assert [Model.model_validate(card).id for card in server.ask(path).json["data"]][1] == "local-model"
    elif recorded["what"] == "pdf attachment":
        reply = server.ask(path, body)
        assert reply.status == 400 and "does not support `file` content" in reply.json["error"]["message"]
    elif path.endswith("count_tokens"):
        assert server.ask(path, body).json == {"input_tokens": 50}
    else:
        answer = expected(body)
        script(replies={"": answer if isinstance(answer, str) else call_text(answer[0], **answer[1])})
        if path == "/v1/messages":
            assert read_message(anthropic_client, body) == answer
        else:
            assert (read_response if path == "/v1/responses" else read_chat)(server.ask(path, body)) == answer
