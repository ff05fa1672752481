import json

import pytest

from localchat.chats.export import as_json, as_markdown
from localchat.chats.importing.native import read_chats
from localchat.chats.importing.report import ImportReport
from localchat.chats.importing.saving import save_chats
from localchat.chats.records import SavedMessage, ToolRun, conversation
from localchat.chats.store import ChatStore
from localchat.config import Preset, load_settings
from localchat.errors import UsageError
from localchat.messages import Notice, Tool, ToolCall
from localchat.session.call_events import ApprovalWanted, CallEnded, CallStarted
from localchat.session.session import Session
from localchat.session.tool_calls import MAX_CALLS, matches
from localchat.session.turn import Continue, Retry, Send, Turn
from localchat.tools.base import MAX_RESULT_CHARS
from localchat.tools.toolbox import Offered
from tests.mock_remote import chunk
from tests.odd_server import add_odd_server, call, logged
from tests.scripted import set_script

ANSWERS = {"not allow": "Very well.", "did": "It is done.", "Error": "It failed."}


@pytest.fixture
def log(tmp_path):
    add_odd_server(tmp_path / "log")
    return tmp_path / "log"


@pytest.fixture
def session(open_session, scripted, log):
    set_script(scripted.path, ANSWERS)
    opened = open_session()
    opened.use_tools(["odd"])
    with opened.toolbox:
        yield opened


def run(session, intent, *answers, stop_at=()):
    """Each request for approval takes the next of `answers`."""
    events, answers, turn = [], list(answers), Turn(session)

    def emit(event):
        events.append(event)
        if isinstance(event, stop_at):
            turn.cancel()
        elif isinstance(event, ApprovalWanted):
            event.answer.set_result(answers.pop(0))

    turn.run(Send(intent) if isinstance(intent, str) else intent, emit)
    assert not answers and not session.state.error
    return events


def statuses(events):
    return [event.status for event in events if isinstance(event, CallEnded)]


def notices(events):
    return "\n".join(event.text for event in events if isinstance(event, Notice))


def test_each_call_needs_the_users_word_and_its_result_goes_back(session, store, log):
    events = run(session, f"say:{call('a')}\n{call('b')}", "once", "no")
    assert logged(log)[1] == ["a"] and statuses(events) == ["done", "denied"]
    _, calling, done, denied, answer = session.state.branch
    assert [done.tool_call_id, denied.tool_call_id] == [each.id for each in calling.tool_calls]
    assert (done.content, done.run) == ("did a", ToolRun("odd", "act", "done")) and denied.run.status == "denied"
    assert answer.content == "Very well." and session.state.branch == store.branch(session.state.chat_id)


def test_always_lasts_for_that_tool_until_its_server_is_turned_off(session, scripted, log):
    set_script(scripted.path, ANSWERS | {"Go": call("a")})
    run(session, "Go", "always")
    run(session, "Go")
    session.use_tools([]), session.use_tools(["odd"])
    run(session, "Go", "no")
    assert logged(log)[1] == ["a", "a"]


@pytest.mark.parametrize(
    ("pattern", "is_match"),
    [("*", True), ("Git.*", True), ("*.git_*", True), ("git.git_log", True), ("git.git_lo", False), ("g?t.*", False)],
)
def test_a_pattern_names_whole_tools(pattern, is_match):
    assert matches(pattern, Offered("git", "git_log", Tool("renamed"))) == is_match


def test_the_engine_is_asked_to_hold_calls_to_the_schemas(session, requests):
    run(session, "say:plain")
    assert requests[0].strict_tools and [tool.name for tool in requests[0].tools] == ["act"]


def test_a_server_that_dies_is_named_and_the_model_answers(session):
    events = run(session, f"say:{call('die')}", "once")
    assert statuses(events) == ["failed"] and "The tool server odd failed on act" in notices(events)
    assert session.state.branch[-1].content == "It failed."
    assert "caught fire" not in session.state.branch[-2].content  # its log may hold secrets


def test_megabytes_are_named_cut_and_fitted(session, scripted):
    set_script(scripted.path, {"Lots": "Read."})
    events = run(session, f"say:{call('huge')}", "once")
    result, answer = session.state.branch[-2:]
    assert "odd.act returned 4,500,000 characters" in notices(events) and len(result.content) < MAX_RESULT_CHARS + 99
    assert answer.content == "Read." and answer.stats.fit.shortened == (2,)


def test_a_loop_of_calls_ends_at_the_limit(session, scripted, log):
    set_script(scripted.path, {"did": call("again")})
    events = run(session, f"say:{call('again')}", "always")
    assert len(logged(log)[1]) == MAX_CALLS and f"{MAX_CALLS} tool calls, the limit" in notices(events)
    assert session.state.branch[-1].role == "assistant" and not session.state.branch[-1].tool_calls


def test_the_user_is_not_asked_again_about_a_call_that_was_denied(session, scripted, log):
    set_script(scripted.path, {"not allow": call("a"), "no other": ""})
    events = run(session, f"say:{call('a')}", "no")
    assert statuses(events) == ["denied", "denied"] and logged(log)[1] == []
    assert "repeated a call that was denied" in notices(events) and "said nothing" in notices(events)


@pytest.mark.parametrize(("stop_at", "first"), [(ApprovalWanted, "denied"), (CallStarted, "failed")])
def test_stopping_gives_every_call_a_result_and_runs_no_more(session, log, stop_at, first):
    answers = ["once"] * (stop_at is CallStarted)
    events = run(session, f"say:{call('hang')}\n{call('b')}", *answers, stop_at=stop_at)
    assert statuses(events) == [first, "denied"] and "b" not in logged(log)[1]
    assert [message.role for message in session.state.branch] == ["user", "assistant", "tool", "tool"]


def test_calls_survive_retry_edit_and_export_but_no_import_turns_tools_on(session, store, log, tmp_path):
    run(session, f"say:{call('a')}", "always")
    first = session.state.branch
    run(session, Retry(2))
    run(session, Send("say:edited", replaces=first[0]))
    session.switch_branch(first[-1].id)
    assert [one.content for one in session.state.branch] == [one.content for one in first] and logged(log)[1] == ["a"]
    assert "`odd.act`: done\n\n```\ndid a\n```" in as_markdown(store, session.state.chat)
    assert Session(store, load_settings(), Preset(), session.state.chat).state.tools == ("odd",)
    with ChatStore(tmp_path / "other.db") as other:
        [imported] = save_chats(other, read_chats(json.loads(as_json(store, [session.state.chat])), ImportReport()))
        opened = Session(other, load_settings(), Preset(), imported.chat)
    assert [(one.tool_calls, one.run) for one in opened.state.branch] == [(one.tool_calls, one.run) for one in first]
    assert (opened.state.tools, opened.always, opened.allow) == ((), set(), ())


def test_a_call_with_no_result_is_left_out_of_the_prompt():
    calls = ToolCall("1", "a", "{}"), ToolCall("2", "b", "{}")
    branch = [SavedMessage("assistant", tool_calls=calls, reasoning="hm"), SavedMessage("tool", tool_call_id="1")]
    message = conversation(branch)[0]
    assert (message.tool_calls, message.reasoning) == (calls[:1], "hm")


def test_a_remote_engine_is_named_before_any_call_and_may_name_a_tool_that_is_not_there(session, start_remote, log):
    server, parts = start_remote(window=4096), [("act", '{"how": "a"}'), ("rm", "{}")]
    calls = [{"index": n, "id": str(n), "function": {"name": p[0], "arguments": p[1]}} for n, p in enumerate(parts)]
    server.script = lambda body: [
        chunk("stop", content="Seen.") if body["messages"][-1]["role"] == "tool" else chunk("stop", tool_calls=calls)
    ]
    session.configure(Preset(model="@box"))
    events = run(session, "Go.", "once")
    host, asked = server.url.removeprefix("http://"), next(e for e in events if isinstance(e, ApprovalWanted))
    assert f"sent to {host}" in notices(events[: events.index(asked)]) and asked.host == host
    assert statuses(events) == ["done", "failed"] and session.state.branch[-1].content == "Seen."
    assert [message["content"][:20] for message in server.generations[-1]["messages"][-2:]] == [
        "did a",
        "Error: There is no t",
    ]


def test_continue_adds_to_the_saved_reply(open_session, store):
    session = open_session(max_tokens=5)
    with pytest.raises(UsageError, match="no reply to continue"):
        run(session, Continue())
    run(session, "say:Hello there")
    reply = session.state.branch[-1]
    run(session, Continue())
    assert session.state.branch[-1].content == "Hello ther"
    run(session, Continue())
    _, whole = store.branch(session.state.chat_id)
    assert (whole.id, whole.content, whole.can_continue) == (reply.id, "Hello there", False)
    assert session.state.branch[-1] == whole
