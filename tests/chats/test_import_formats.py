"""What becomes of each thing that ChatGPT's, Claude's and Open WebUI's exports hold."""

import copy
import html
import json
from contextlib import suppress

import pytest

from localchat.chats.importing.parsing import parse_chats
from localchat.errors import InputError
from tests.chats.exports import NOON, bring, chatgpt, claude, current, gpt, open_webui, sample, texts

HIDDEN = {"is_visually_hidden_from_conversation": True}
ASK = gpt("user", "Q")


def test_chatgpt_keeps_title_dates_and_both_branches(store):
    [(chat, _, _)], notices = bring(store, sample("chatgpt"))
    assert (chat.title, chat.created, chat.updated, chat.settings.model) == (
        "Flat loaf",
        NOON + 0.25,
        NOON + 60.25,
        None,
    )
    question, reply, _ = branch = store.branch(chat.id)
    assert texts(branch) == ["[image left out]\n\nWhy is this loaf flat?", "It rose for too long.", "Thanks."]
    assert (question.created, reply.reasoning, notices) == (NOON + 1, "The crumb looks collapsed.", "Left out 1 image.")
    assert texts(store.switch(chat.id, reply.siblings[0]))[1:] == ["The yeast may be old."]


def test_the_current_branch_need_not_be_the_newest(store):
    assert texts(current(store, [sample("chatgpt")[0] | {"current_node": "n3"}])[0])[-1] == "The yeast may be old."
    export = sample("open-webui")
    export[0]["chat"]["history"]["currentId"] = "m2"
    assert texts(current(store, export)[0])[-1] == "A bowline."


@pytest.mark.parametrize(
    "instructions",
    [
        gpt("system", "", metadata={"user_context_message_data": {"about_user_message": "I bake.", "b": "Be brief."}}),
        gpt(
            "user",
            {
                "content_type": "user_editable_context",
                "user_profile": "The user provided the following.\nUser profile:\n```I bake.\n```",
                "user_instructions": "Be brief.",
            },
            metadata=HIDDEN,
        ),
    ],
)
def test_custom_instructions_become_the_system_prompt_and_hidden_messages_are_counted(store, instructions):
    hidden = [gpt("system", text, metadata=HIDDEN) for text in ("", "Internal.")]
    [(chat, _, _)], notices = bring(store, chatgpt(None, instructions, *hidden, ASK, title=None))
    assert (chat.settings.system, chat.title, texts(store.branch(chat.id))) == ("I bake.\n\nBe brief.", "Q", ["Q"])
    assert notices == "Left out 1 hidden message."


def test_chatgpts_tool_steps_become_one_reply(store):
    plot = {"aggregate_result": {"messages": [{"message_type": "image"}]}}
    canvas = json.dumps({"name": "Plan", "type": "document", "content": "```\nKnead.\n```"})
    export = chatgpt(
        ASK,
        gpt("assistant", {"content_type": "code", "text": 'search("rye")'}, recipient="web"),
        gpt("tool", {"content_type": "tether_quote", "title": "Rye", "url": "u", "text": "Dense."}, "web"),
        gpt("assistant", {"content_type": "reasoning_recap", "content": "Thought for 2s"}),
        gpt("assistant", {"content_type": "code", "language": "unknown", "text": "6 * 7"}, recipient="python"),
        gpt("tool", {"content_type": "execution_output", "text": "42"}, "python", metadata=plot),
        gpt("assistant", canvas, recipient="canmore.create_textdoc"),
        gpt("assistant", "Done."),
    )
    (_, reply), notices = current(store, export)
    assert (
        reply.reasoning == 'Tool call (web):\n```\nsearch("rye")\n```\n\nTool result (web):\n```\nRye\nu\nDense.\n```'
    )
    assert reply.content == (
        "Tool call (python):\n```\n6 * 7\n```\n\nTool result (python):\n```\n42\n```\n\n[image left out]\n\n"
        "Plan:\n````\n```\nKnead.\n```\n````\n\nDone."
    )
    assert (reply.tool_calls, notices) == ((), "Left out 1 image.")


def test_a_fork_inside_a_reply_gives_each_branch_the_steps_before_it(store):
    thought = gpt("assistant", {"content_type": "thoughts", "thoughts": [{"content": "Hm."}]})
    export = chatgpt(ASK, thought, gpt("assistant", "A"), gpt("assistant", "B"), parents={3: 1}, current_node="2")
    [(chat, _, _)], _ = bring(store, export)
    question, *replies = store.messages(chat.id)
    assert [(m.content, m.reasoning, m.parent) for m in replies] == [
        ("A", "Hm.", question.id),
        ("B", "Hm.", question.id),
    ]
    assert chat.leaf == replies[0].id


def test_chatgpts_attachments_speech_and_unknown_parts(store):
    parts = [
        {"content_type": "image_asset_pointer", "asset_pointer": "sediment://f1"},
        {"content_type": "audio_transcription", "text": "Read these."},
        {"content_type": "audio_asset_pointer"},
    ]
    files = [{"id": "f1", "name": "a.png"}, {"id": "f2", "name": "b.txt"}, {"id": "f3", "name": "c.pdf"}]
    export = chatgpt(
        gpt("user", {"content_type": "multimodal_text", "parts": parts}, metadata={"attachments": files}),
        gpt("assistant", ""),
        gpt("tool", {"content_type": "tether_quote", "domain": "b.txt", "text": "Flour."}, "file_search"),
        gpt("assistant", {"content_type": "hologram"}),
        gpt("assistant", "It sa", metadata={"finish_details": {"type": "interrupted"}}),
    )
    (question, reply), notices = current(store, export)
    assert question.typed == "[image left out: a.png]\n\n[recording left out]\n\n[file left out: c.pdf]\n\nRead these."
    assert question.files == ("b.txt",) and question.content.startswith('<file name="b.txt">\nFlour.\n</file>')
    assert (reply.content, reply.status) == ("[part left out: hologram]\n\nIt sa", "stopped")
    assert notices == "Left out 1 file, 1 image, 1 part, 1 recording."


CITE = "\ue200cite\ue202turn0search1\ue201"
PAGE = {"title": "Rye", "url": "https://example.com"}


@pytest.mark.parametrize(
    ("text", "metadata", "expected", "notices"),
    [
        (f"Yes. {CITE}", {"content_references": [{"matched_text": CITE, "alt": "([a](b))"}]}, "Yes. ([a](b))", ""),
        (
            f"Yes.{CITE}",
            {"content_references": [{"matched_text": CITE, "items": [PAGE]}, {"matched_text": " ", "alt": "x"}]},
            "Yes. ([Rye](https://example.com))",
            "",
        ),
        (
            "Yes【3†source】.",
            {"citations": [{"start_ix": 3, "end_ix": 13, "metadata": PAGE}]},
            "Yes ([Rye](https://example.com)).",
            "",
        ),
        (f"\ue203Yes\ue204 {CITE}.", None, "Yes.", "Left out 1 citation."),
        ('In \ue200entity\ue202["city", "Łódź", 0]\ue201.', None, "In Łódź.", ""),
        ("【注意】はい", None, "【注意】はい", ""),
    ],
)
def test_citation_markers(store, text, metadata, expected, notices):
    (_, reply), told = current(store, chatgpt(ASK, gpt("assistant", text, metadata=metadata)))
    assert (reply.content, told) == (expected, notices)


@pytest.mark.parametrize(
    "time",
    [NOON, NOON * 10**3, NOON * 10**6, NOON * 10**9, str(NOON), "2025-01-01T13:00:00+01:00", "2025-01-01 12:00:00"],
)
def test_times_in_any_unit(store, time):
    [(chat, _, _)], _ = bring(store, chatgpt(gpt("user", "Q", create_time=time), create_time=time, update_time=time))
    assert (chat.created, chat.updated, store.branch(chat.id)[0].created) == (NOON, NOON, NOON)


@pytest.mark.parametrize("time", [None, 0, -5, "soon", 10**400, float("nan"), [], "0001-01-01T00:00:00Z"])
def test_a_missing_time_is_taken_from_the_messages(store, time):
    messages = gpt("user", "Q", create_time=NOON), gpt("assistant", "A", create_time=time)
    [(chat, _, _)], _ = bring(store, chatgpt(*messages, create_time=time, update_time=time))
    assert (chat.created, chat.updated, store.branch(chat.id)[1].created) == (NOON, NOON, NOON)


def test_a_chat_deeper_than_pythons_stack_with_its_nodes_in_any_order():
    [chat] = chatgpt(*(gpt(("user", "assistant")[place % 2], str(place)) for place in range(5000)))
    chat["mapping"] = dict(reversed(chat["mapping"].items()))
    [parsed] = parse_chats(json.dumps(chat), "in.json")
    assert texts(parsed.messages) == [str(place) for place in range(5000)] and parsed.leaf == 5000


@pytest.mark.parametrize(("parents", "branch"), [({2: "gone"}, "CD"), ({2: 2}, "CD"), ({2: 3}, "CD"), ({0: 3}, "ABCD")])
def test_missing_parents_and_cycles_lose_no_message(store, parents, branch):
    messages = [gpt(role, text) for role, text in zip(["user", "assistant"] * 2, "ABCD", strict=True)]
    [(chat, _, _)], notices = bring(store, chatgpt(*messages, parents=parents, current_node="gone"))
    assert (texts(store.messages(chat.id)), texts(store.branch(chat.id))) == (list("ABCD"), list(branch))
    assert ("1 message whose parent is missing" in notices) == (branch == "CD")


def test_an_unreadable_chat_is_named_and_stops_no_other(store):
    saved, notices = bring(
        store, [None, *chatgpt(ASK, mapping="?", title="Bad"), *chatgpt(ASK), *chatgpt(mapping=None)]
    )
    assert [imported.chat.title for imported in saved] == ["T"]
    assert notices == (
        "Left out 1 empty chat. Could not read 2 chats: number 1 (it has no messages), "
        "'Bad' (a message is not a JSON object)."
    )
    with pytest.raises(InputError, match="no chat in it can be read"):
        bring(store, chatgpt(mapping="?"))


def test_claude_keeps_attached_text_and_passes_an_empty_chat(store):
    [(chat, _, _)], notices = bring(store, sample("claude")[::-1])
    question, reply = store.branch(chat.id)
    assert (chat.title, chat.created, notices) == ("Squeaky brakes", NOON, "Left out 1 empty chat.")
    assert question.content == '<file name="service.txt">\nPads changed in April.\n</file>\n\nWhy do my brakes squeak?'
    assert (question.typed, question.files) == ("Why do my brakes squeak?", ("service.txt",))
    assert (reply.content, reply.reasoning) == ("New pads need bedding in.", "The pads are new.")


@pytest.mark.parametrize(("leaf", "branch"), [(None, ["Edited"]), ("A", ["Q", "A"])])
def test_claudes_branches(store, leaf, branch):
    root = "00000000-0000-4000-8000-000000000000"
    rows = [
        ("Edited", root, "human", 4),
        ("Q", root, "human", 1),
        ("A", "Q", "assistant", 2),
        ("B", "Q", "assistant", 3),
    ]
    messages = [
        {"uuid": text, "parent_message_uuid": parent, "sender": sender, "text": text, "created_at": NOON + second}
        for text, parent, sender, second in rows
    ]
    [(chat, _, _)], notices = bring(store, claude(*messages, current_leaf_message_uuid=leaf))
    assert (texts(store.messages(chat.id)), texts(store.branch(chat.id))) == (["Q", "A", "B", "Edited"], branch)
    assert not notices


def test_claudes_blocks_and_files(store):
    blocks = [
        {"type": "tool_use", "name": "web_search", "input": {"query": "łyżka"}},
        {"type": "tool_result", "name": "web_search", "content": [{"type": "knowledge"} | PAGE]},
        {"type": "text", "text": "See.", "citations": [{"details": {"url": "https://example.com"}}]},
        {"type": "tool_use", "name": "artifacts", "input": {"title": "Sum", "language": "python", "content": "1 + 1"}},
        {"type": "token_budget"},
        {"type": "hologram"},
    ]
    pasted = {"file_name": "", "extracted_content": "Long."}
    export = claude(
        {"sender": "human", "text": "Q", "content": [], "attachments": [pasted], "files": [{"file_name": "a.JPG"}]},
        {"sender": "assistant", "text": "This block is not supported on your current device yet.", "content": blocks},
    )
    (question, reply), notices = current(store, export)
    assert (question.typed, question.files) == ("[image left out: a.JPG]\n\nQ", ("pasted text",))
    assert reply.content == (
        "See.\n\nSum:\n```python\n1 + 1\n```\n\n[part left out: hologram]\n\nSources:\n- https://example.com"
    )
    assert '{"query": "łyżka"}' in reply.reasoning and "Rye\nhttps://example.com" in reply.reasoning
    assert notices == "Left out 1 image, 1 part."


@pytest.mark.parametrize("form", ["all", "one", "legacy", "one legacy"])
def test_open_webuis_forms(store, form):
    [entry] = sample("open-webui")
    export = {"all": [entry], "one": entry, "legacy": [entry["chat"]], "one legacy": entry["chat"]}[form]
    [(chat, _, _)], notices = bring(store, export)
    assert (chat.title, chat.created, chat.updated, chat.settings.model, notices) == ("Knots", NOON, NOON + 2, None, "")
    assert texts(store.messages(chat.id))[1:] == ["A bowline.", "A taut-line hitch."]
    assert texts(store.branch(chat.id))[1:] == ["A taut-line hitch."] and not bring(store, export)[0][0].new


def test_an_open_webui_chat_with_no_history_is_one_branch(store):
    chat = sample("open-webui")[0]["chat"]
    del chat["history"]
    assert texts(current(store, [chat])[0]) == ["Name a knot for a washing line.", "A taut-line hitch."]


THOUGHT = '<details type="reasoning" done="true" duration="2">\n<summary>Thought for 2 seconds</summary>\n'
CALL = f'<details type="tool_calls" name="f" arguments="{html.escape(json.dumps("{}"))}" result="&quot;7&quot;">'
CALLED = "Tool call (f):\n```\n{}\n```\n\nTool result (f):\n```\n7\n```"
OUTPUT = [
    {"type": "reasoning", "content": [{"type": "output_text", "text": "Hm."}]},
    {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "1", "output": [{"type": "input_text", "text": "7"}]},
    {"type": "message", "content": [{"type": "output_text", "text": "A"}]},
]
OWN_DETAILS = "<details><summary>More</summary>A</details>"


@pytest.mark.parametrize(
    ("fields", "content", "reasoning"),
    [
        ({"content": f"{THOUGHT}> 1 > 0\n> \n> So.\n</details>\nA"}, "A", "1 > 0\n\nSo."),
        ({"content": f"{THOUGHT}&gt; It&#x27;s so.\n</details>\nA", "output": OUTPUT}, "A", "It's so."),
        ({"content": f"{THOUGHT}> Cut"}, "", "Cut"),
        ({"content": "<think>Hm.</think>\n\nA"}, "A", "Hm."),
        ({"content": f"Wait.\n{CALL}\n<summary>Tool Executed</summary>\n</details>\nA"}, "Wait.\n\nA", CALLED),
        ({"content": "", "output": OUTPUT}, "A", f"Hm.\n\n{CALLED}"),
        ({"content": "A", "output": OUTPUT}, "A", f"Hm.\n\n{CALLED}"),
        ({"content": OWN_DETAILS}, OWN_DETAILS, ""),
        ({"content": "A ![plot](data:image/png;base64,AAAA)"}, "A [image left out]", ""),
        ({"content": "A [1]", "sources": [{"source": {"name": "b.txt"}}]}, "A [1]\n\nSources:\n- b.txt", ""),
    ],
)
def test_open_webuis_replies(store, fields, content, reasoning):
    (_, reply), _ = current(store, open_webui({"role": "user", "content": "Q"}, {"role": "assistant"} | fields))
    assert (reply.content, reply.reasoning) == (content, reasoning)


def test_open_webuis_files_system_prompt_and_errors(store):
    files = [
        {"type": "image", "url": "data:image/png;base64,AAAA"},
        {"type": "file", "id": "1", "name": "b.txt", "file": {"data": {"content": "Flour."}}},
        {"type": "collection", "id": "2", "name": "Recipes"},
    ]
    export = open_webui(
        {"role": "user", "content": "Q", "files": files},
        {"role": "assistant", "content": "", "error": {"content": "No such model."}},
        params={"system": "Be brief."},
        files=[*files[1:], {"id": "3"}],
    )
    [(chat, _, _)], notices = bring(store, export)
    question, reply = store.branch(chat.id)
    assert question.typed == "[image left out]\n\n[file left out: Recipes]\n\nQ" and "Flour." in question.content
    assert (chat.settings.system, reply.status, reply.error) == ("Be brief.", "failed", "No such model.")
    assert notices == "Left out 2 files, 1 image."


def test_an_unknown_role_is_marked(store):
    branch, notices = current(store, open_webui({"role": " User", "content": "Q"}, {"role": "critic", "content": "A"}))
    assert [(m.role, m.content) for m in branch] == [
        ("user", "Q"),
        ("assistant", "[unknown role left out: critic]\n\nA"),
    ]
    assert notices == "Left out 1 unknown role."


def test_an_untitled_chat_is_named_for_its_first_words(store):
    [(chat, _, _)], _ = bring(store, [sample("chatgpt")[0] | {"title": None}])
    assert chat.title == "Why is this loaf flat?"


def test_openai_messages_beside_the_keys_of_other_formats_are_still_openai_messages(store):
    extra = {"mapping": {}, "chat": {}, "chat_messages": [], "timestamp": 1, "conversations": sample("claude")}
    message = {"role": "tool", "content": "ok", "tool_call_id": "1"}
    for export in {"messages": [message]} | extra, [message | extra], message | extra:
        assert [saved.tool_call_id for saved in current(store, export)[0]] == ["1"]


def paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*path, key))


@pytest.mark.parametrize("app", ["chatgpt", "claude", "open-webui"])
def test_no_field_of_another_type_is_a_crash(app):
    original = sample(app)
    for *parents, last in filter(None, paths(original)):
        for wrong in None, 7, "\ud83d", [[]], {"a": {}}:
            holder = export = copy.deepcopy(original)
            for key in parents:
                holder = holder[key]
            holder[last] = wrong
            with suppress(InputError):
                parse_chats(json.dumps(export), "in.json")
