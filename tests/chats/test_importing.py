import json

import pytest

from localchat.chats.export import as_json, as_markdown
from localchat.chats.importing.parsing import parse_chats
from localchat.chats.importing.saving import save_chats
from localchat.chats.records import SavedMessage
from localchat.errors import InputError

MESSAGES = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": "x"}}]},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": {"a": 1}}}],
    },
    {"role": "tool", "tool_call_id": "1", "content": "ok", "unknown": True},
]


def imported(store, text):
    return [(chat, new) for chat, new, _ in save_chats(store, parse_chats(text, "in.json"))]


@pytest.mark.parametrize(
    "text",
    [json.dumps(MESSAGES), json.dumps({"model": "m", "messages": MESSAGES}), "\n".join(map(json.dumps, MESSAGES))],
)
def test_openai_messages_as_a_list_a_request_or_lines(store, text):
    [(chat, new)] = imported(store, text)
    question, call, result = store.branch(chat.id)
    assert new and chat.settings.system == "Be brief." and question.content == "Look\n[image_url left out]"
    assert (call.content, call.tool_calls[0].arguments, result.tool_call_id) == ("", '{"a": 1}', "1")


def test_a_second_import_adds_nothing_and_a_changed_chat_is_saved_beside_the_first(store):
    [(chat, _)] = imported(store, json.dumps(MESSAGES))
    export = as_json(store, [chat])
    assert imported(store, export) == [(chat, False)]
    [(other, new)] = imported(store, export.replace("Look", "See"))
    assert new and other.id != chat.id and store.branch(chat.id)[0].content.startswith("Look")


def export_of(*messages, **changes):
    chat = {"id": "0123456789", "title": "t", "created": 1, "updated": 1, "messages": messages} | changes
    return json.dumps({"format": "localchat", "version": 1, "chats": [chat]})


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("", "empty"),
        ("[]", "no messages"),
        ('[\n{"role": "user",}]', "not valid JSON"),
        ('[{"role": "robot"}]', "robot"),
        ("7", "Expected `array`"),
        pytest.param("[" * 100_000, "Cannot import", id="deep"),
        ('{"format": "localchat", "version": 3}', "newer localchat"),
        (export_of({"role": "user", "id": 1, "parent": 1}), "before its parent"),
        (export_of({"role": "user", "id": 1}, leaf=9), "leaf"),
        ('{"format": "other", "version": 1, "chats": []}', "'other'"),
        (export_of(created=1e30), "created"),
    ],
)
def test_bad_input_is_named_and_nothing_is_saved(store, text, told):
    with pytest.raises(InputError, match=told) as caught:
        imported(store, text)
    assert "in.json" in str(caught.value) and store.chats() == []


def test_half_a_surrogate_pair_is_replaced(store):
    [(chat, _)] = imported(store, '[{"role": "system", "content": "\\ud83d"}, {"role": "user", "content": "a\\ud83d"}]')
    assert (chat.settings.system, store.branch(chat.id)[0].content) == ("\ufffd", "a\ufffd")


def test_markdown_closes_the_code_block_of_a_stopped_reply(store):
    chat = store.create()
    store.add(chat.id, None, SavedMessage("assistant", "```python\nx =", status="stopped"))
    assert as_markdown(store, chat).endswith("## Assistant\n\n```python\nx =\n```\n\n*This reply is unfinished.*\n")
