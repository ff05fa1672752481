import subprocess
import sys
import threading

import pytest
from msgspec import structs

from localchat.chats.records import SavedMessage
from localchat.config import Preset
from localchat.documents.read import Document
from localchat.errors import InputError, StorageError
from localchat.messages import Done, Notice, Text
from localchat.session import marks
from localchat.session.turn import Accepted, Retry, Send, Turn
from tests.conftest import wait_for
from tests.engines import words
from tests.scripted import scripted_model, set_script


def run(session, intent):
    events = []
    Turn(session).run(Send(intent) if isinstance(intent, str) else intent, events.append)
    return events


def said(branch):
    return [message.content for message in branch]


def notices(events):
    return [event.text for event in events if isinstance(event, Notice)]


def test_a_turn_runs_with_neither_front_imported(scripted, store):
    program = """
import sys
from localchat.chats.store import ChatStore
from localchat.config import Preset, load_settings
from localchat.session.session import Session
from localchat.session.turn import Send, Turn

assert Turn(Session(ChatStore(), load_settings(), Preset())).run(Send("say:alone"), lambda event: None)
print([name for name in ("click", "textual", "asyncio", "localchat.cli", "localchat.tui") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
    assert said(store.branch(store.latest().id)) == ["say:alone", "alone"]


def test_the_state_is_what_the_store_holds_after_each_intent(open_session, store):
    session = open_session()
    events = run(session, Send("say:one", [Document("a.txt", "alpha", ("A page was skipped.",))]))
    assert events[0] == Accepted("say:one", 0, ["A page was skipped."]) and isinstance(events[-1], Done)
    first = session.state.branch[0]
    for intent in "say:two", Retry(2), Send("say:three", replaces=first), Retry(0):
        run(session, intent)
        assert session.state.branch == store.branch(session.state.chat_id)
        assert session.state.chat == store.latest() and session.state.streaming is None
    question, reply = session.state.branch
    assert (len(question.siblings), len(reply.siblings), reply.content) == (2, 2, "three")
    assert question.files == ("a.txt",) and "alpha" in question.content


def test_an_edit_stays_beside_its_question_when_another_branch_is_shown(open_session):
    session = open_session()
    run(session, "say:1")
    run(session, "say:2")
    original = session.state.branch[2]
    run(session, Send("say:2b", replaces=original))
    edited = session.state.branch[2]
    session.switch_branch(original.id)
    run(session, Send("say:2c", replaces=edited))
    assert said(session.state.branch) == ["say:1", "1", "say:2c", "2c"] and len(session.state.branch[2].siblings) == 3


def test_a_pin_is_not_lost_to_a_question_that_overlaps_it(open_session, store, monkeypatch):
    session, branch = open_session(), store.branch
    run(session, "say:1")
    sending = threading.Thread(target=run, args=(session, "say:2"))

    def slow_read(chat_id):
        monkeypatch.setattr(store, "branch", branch)
        sending.start()
        sending.join(0.3)
        return branch(chat_id)

    monkeypatch.setattr(store, "branch", slow_read)
    session.pin(session.state.branch[0], True)
    sending.join()
    assert session.state.branch[0].pinned and session.state.branch == store.branch(session.state.chat_id)


def test_deleting_the_chat_does_not_fail_a_reply_that_has_come(open_session, store):
    session = open_session()

    def delete(event):
        if isinstance(event, Done):
            wait_for(lambda: len(store.branch(session.state.chat_id)) == 2)
            store.delete(session.state.chat_id)

    assert Turn(session).run(Send("say:whole"), delete) and session.state.branch[-1].content == "whole"


def test_the_end_of_a_reply_keeps_an_error_of_the_next_model(open_session):
    session, error = open_session(), StorageError("It cannot load.")
    Turn(session).run(Send("hi"), lambda event: isinstance(event, Done) and session.update(error=error))
    assert session.state.error is error


def test_a_turn_that_is_cancelled_before_it_begins_changes_nothing(open_session, store):
    turn, events = Turn(open_session()), []
    turn.cancel()
    assert not turn.run(Send("hi"), events.append) and events == store.chats() == []


def test_cancelling_keeps_the_text_so_far(open_session, store, scripted):
    set_script(scripted.path, step_seconds=0.02)
    session = open_session()
    turn = Turn(session)
    assert not turn.run(Send(f"say:{words(1, 50)}"), lambda event: isinstance(event, Text) and turn.cancel())
    reply = store.branch(session.state.chat_id)[-1]
    assert reply.status == "stopped" and words(1, 50).startswith(reply.content) and session.state.error is None


def test_a_retry_that_says_nothing_leaves_the_old_reply_in_place(open_session):
    session = open_session()
    run(session, "say:old")
    turn = Turn(session)
    turn.run(Retry(0), lambda event: turn.cancel())
    assert said(session.state.branch) == ["say:old", "old"]


def test_a_front_that_fails_costs_no_text(open_session, store):
    def interrupted(event):
        if isinstance(event, Text):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Turn(open_session()).run(Send("say:x"), interrupted)
    assert [(one.content, one.status) for one in store.branch(store.latest().id)[1:]] == [("x", "stopped")]


def test_a_bad_attachment_leaves_the_chat_as_it_was(open_session, store, tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n")
    with pytest.raises(InputError):
        run(open_session(), f"see @{tmp_path / 'a.png'}")
    assert store.chats() == []


def test_a_store_that_cannot_be_written_fails_the_turn_or_costs_a_notice(open_session, store, monkeypatch, requests):
    def full(*_):
        raise StorageError("The disk is full.")

    session = open_session()
    run(session, "say:one")
    monkeypatch.setattr(store, "add", full)
    with pytest.raises(StorageError):
        run(session, "say:two")
    assert notices(run(session, Send("say:two", must_save=False))) == ["This chat is not saved. The disk is full."]
    assert said(session.state.branch) == ["say:one", "one", "say:two", "two"]
    assert requests[0].chat and not requests[-1].chat  # so its KV cache stays off the disk too


def test_a_question_follows_the_turns_that_another_program_has_finished(open_session, store):
    ours = open_session()
    run(ours, "say:1")
    chat_id = ours.state.chat_id
    run(open_session(chat_id), "say:2")
    unanswered = store.add(chat_id, store.get(chat_id).leaf, SavedMessage("user", "still being answered"))
    run(ours, "say:3")
    assert said(store.branch(chat_id))[1::2] == ["1", "2", "3"]
    assert ours.state.branch[4].siblings[0] == unanswered.id


def test_another_programs_edit_does_not_move_a_question_to_its_branch(open_session, store):
    ours = open_session()
    run(ours, "say:1")
    theirs = open_session(ours.state.chat_id)
    run(theirs, Send("say:edited", replaces=theirs.state.branch[0]))
    run(theirs, "say:more")
    run(ours, "say:2")
    assert said(store.branch(ours.state.chat_id))[1::2] == ["1", "2"]


@pytest.mark.parametrize("saved_by_0_1", [False, True])
@pytest.mark.parametrize("system", [None, "Be brief."])
@pytest.mark.parametrize("cut", ["dropped", "shortened"])
def test_marks_stay_on_their_messages_when_the_system_prompt_changes(open_session, system, cut, saved_by_0_1):
    session = open_session(system=system)
    if cut == "dropped":
        texts = ["The vault code is zebra42 say:ok", *(f"{words(n, 20)} say:ok" for n in range(8))]
    else:
        texts = [f"{words(1, 300)}\n\nThe vault code is zebra42.\n\n{words(2, 300)}\n\nsay:ok"]
    for text in *texts, "What is the vault code?":
        run(session, text)
    branch = session.state.branch
    stats = structs.replace(branch[-1].stats, system_messages=None) if saved_by_0_1 else branch[-1].stats
    for has_system in True, False:
        assert 0 in marks.recalled(stats, branch, has_system)
        assert min(marks.dropped(stats, branch, has_system), default=0) == 0


def test_a_loop_is_ended_and_the_user_is_told(open_session, store, tmp_path, monkeypatch):
    model = scripted_model(tmp_path / "looping", replies={"loop": "ha " * 400}).id
    session = open_session(model=model)
    assert "kept repeating itself" in notices(run(session, "loop"))[-1]
    reply = store.branch(session.state.chat_id)[-1]
    assert reply.stats.looped and reply.stats.finish_reason == "length" and len(reply.content) < 1200
    zeros = f"[{', '.join('0' * 400)}]"
    set_script(tmp_path / "looping", {"loop": "ha " * 400, "zeros": zeros})
    run(session, Send("zeros", schema={"type": "array"}))
    assert session.state.branch[-1].content == zeros
    monkeypatch.setenv("LOCALCHAT_STOP_LOOPS", "false")
    assert run(open_session(model=model), "loop")[-1].usage.completion_tokens > 1200


def test_a_notice_about_the_model_is_shown_once_and_one_about_a_reply_each_time(open_session):
    session, loading, standing = open_session(), Notice("It fell back to the CPU."), Notice("It is remote.", once=True)
    assert [session.is_news(loading), session.is_news(loading)] == [True, False]
    run(session, "hi")
    assert [session.is_news(one) for one in (standing, standing, Notice("Slow."), Notice("Slow."))] == [1, 0, 1, 1]
    session.configure(Preset(model="other"))
    assert session.is_news(standing)
