"""One OpenAI message, as a route and `chats import` each read it, and as it is written for a remote."""

import json

import pytest

from localchat.chats.importing.parsing import parse_chats
from localchat.errors import InputError, UsageError
from localchat.messages import Message, ToolCall, Usage
from localchat.wire.decoding import decode
from localchat.wire.openai.chunks import Chunk, write_delta, write_usage
from localchat.wire.openai.messages import RequestMessage, write_message

REFUSED = None


def in_request(message):
    try:
        return decode(json.dumps(message).encode(), RequestMessage).as_message()
    except UsageError:
        return REFUSED


def imported(message):
    try:
        saved = parse_chats(json.dumps([{"role": "user"}, message]), "in.json")[0].messages[-1]
    except InputError:
        return REFUSED
    return Message(saved.role, saved.content, saved.tool_calls, saved.tool_call_id)


def saying(content, **fields):
    return {"role": "user", "content": content, **fields}


def calling(arguments="{}", role="assistant", **fields):
    return {"role": role, "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": arguments}, **fields}]}


def said(text):
    return Message("user", text)


def called(arguments="{}", role="assistant", call_id="a"):
    return Message(role, "", (ToolCall(call_id, "f", arguments),))


@pytest.mark.parametrize(
    ("message", "by_route", "by_import"),
    [
        ({"role": "developer"}, Message("system"), Message("system")),
        ({"role": "function"}, REFUSED, Message("tool")),
        (saying(["a", {"text": "b"}]), REFUSED, said("a\nb")),
        (saying([{"type": "image_url"}]), REFUSED, said("[image_url left out]")),
        (saying([{"type": "note", "text": "a"}]), REFUSED, said("a")),
        (saying([{"type": "text"}]), said(""), said("[text left out]")),
        (saying([{"type": "refusal", "refusal": "No."}]), said("No."), said("[refusal left out]")),
        (saying([{"text": "a", "refusal": False}]), REFUSED, said("a")),
        (saying("a", reasoning_content=[]), said("a"), REFUSED),
        (calling({"x": "é"}), called('{"x":"é"}'), called('{"x": "\\u00e9"}')),
        (calling(""), called("{}"), called("")),
        (calling(None), called("{}"), REFUSED),
        (calling(id=None), called(call_id=""), REFUSED),
        (calling(type="custom"), REFUSED, called()),
        (calling(function=None), REFUSED, REFUSED),
        (calling(role="user"), said(""), called(role="user")),
    ],
)
def test_where_a_route_and_import_differ(message, by_route, by_import):
    assert (in_request(message), imported(message)) == (by_route, by_import)


@pytest.mark.parametrize("message", [said("é"), called('{"x": 1}'), Message("tool", "ok", tool_call_id="a")])
def test_a_message_that_is_written_reads_back_the_same(message):
    assert in_request(write_message(message)) == imported(write_message(message)) == message


def test_a_chunk_that_is_written_reads_back_the_same():
    usage = Usage(9, 4, 2, 1)
    written = {"choices": [{"delta": write_delta(ToolCall("a", "f", "{}"), 3)}], "usage": write_usage(usage)}
    chunk = decode(json.dumps(written).encode(), Chunk)
    [call] = chunk.choices[0].delta.tool_calls
    assert (call.index, call.id, call.function.name, call.function.arguments) == (3, "a", "f", "{}")
    assert chunk.usage.as_usage() == usage
