from contextlib import closing

import pytest

from localchat.chats.recorder import ReplyRecorder
from localchat.chats.records import SavedMessage
from localchat.messages import Context, Done, EngineInfo, Reasoning, Text, Timings, Usage
from tests.conftest import wait_for


@pytest.fixture
def recording(store):
    chat = store.create()
    question = store.add(chat.id, None, SavedMessage("user", "q"))
    return ReplyRecorder(store, chat.id, question.id), lambda: store.branch(chat.id)[1:]


def test_text_is_saved_while_the_stream_stalls_and_again_at_its_end(recording, store):
    recorder, replies = recording
    with closing(recorder):
        recorder.feed(Reasoning("hm"))
        recorder.feed(Text("Half"))
        assert wait_for(lambda: [reply.status for reply in replies() if reply.content == "Half"]) == ["partial"]
        recorder.feed(Text(" whole"))
        recorder.feed(Done("length", Usage(3, 2), Timings(), EngineInfo("m", "torch", "cpu", "full"), Context(512, 3)))
    [reply] = replies()
    assert (reply.content, reply.reasoning, reply.status, reply.stats.finish_reason) == (
        "Half whole",
        "hm",
        "done",
        "length",
    )
    assert store.search("whole")[0].message_id == reply.id


@pytest.mark.parametrize(("error", "status"), [("It died.", "failed"), ("", "stopped")])
def test_an_unfinished_reply_is_kept(recording, error, status):
    recorder, replies = recording
    recorder.feed(Text("Half"))
    recorder.close(error)
    assert [(reply.content, reply.status, reply.error) for reply in replies()] == [("Half", status, error)]


def test_a_reply_that_said_nothing_is_not_saved(recording):
    recorder, replies = recording
    assert recorder.close("It died.") is None and replies() == []
