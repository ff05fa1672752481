"""Recall by meaning, with the real recall model behind the scripted one."""

import json
import shutil

import psutil
import pytest

from localchat import client
from localchat.chats.store import ChatStore
from localchat.config import Preset, disk_cache_folder, load_settings
from localchat.messages import Done, Notice
from localchat.session.session import Session
from localchat.session.turn import Send, Turn
from tests.conftest import run, wait_for
from tests.server.harness import Server, is_gone
from tests.shared_service import home, scripted, shared, store  # noqa: F401

pytestmark = pytest.mark.real

FACT = "The spare key lies under the blue flowerpot."
GERMAN = "Wo ist der Ersatzschlüssel versteckt?"
FILLER = [f"Lorry {n} delivered {n % 17} pallets of gravel on day {n % 28}. " for n in range(240)]
TEXT = "".join([*FILLER[:77], f"{FACT} ", *FILLER[77:]])


@pytest.fixture(autouse=True)
def with_recall(scripted, recall_encoder, monkeypatch):  # noqa: F811
    monkeypatch.setenv("LOCALCHAT_RECALL_MODEL", recall_encoder.path)


@pytest.fixture
def session(store):  # noqa: F811
    return Session(store, load_settings(), Preset())


def ask(session, text):
    """The reply's sources and its notices, once all that it left to embed is embedded."""
    events = []
    assert Turn(session).run(Send(text), events.append)
    wait_for(lambda: not client.status().embedding)
    [done] = [event for event in events if isinstance(event, Done)]
    return " ".join(each.text for each in done.context.sources), [e.text for e in events if isinstance(e, Notice)]


def vector_files():
    return list(disk_cache_folder().glob("*/*.vectors"))


def recall_worker():
    return next(model.pid for model in client.status().models if model.ready and model.ready.engine.backend == "numpy")


def test_a_chats_vectors_answer_in_another_language_and_go_with_the_chat(session):
    ask(session, f"{TEXT}\n\nHow many lorries came?")
    assert FACT in ask(session, GERMAN)[0]
    assert ask(session, "Vielen Dank!")[0] == ask(session, "Kürzer, bitte.")[0] == ""
    for pid in client.status().pid, recall_worker():
        assert not any("torch" in each.path for each in getattr(psutil.Process(pid), "memory_maps", list)())
    [file] = vector_files()
    client.stop()
    file.write_bytes(file.read_bytes()[:-9])  # damaged vectors are made again
    ask(session, GERMAN)
    assert FACT in ask(session, GERMAN)[0]
    with ChatStore() as chats:
        chats.delete(session.state.chat_id)
    assert not vector_files()


def test_an_unsaved_chat_on_a_remote_model_has_meaning_and_leaves_nothing(start_remote, monkeypatch):
    remote, before = start_remote(window=1024), vector_files()
    monkeypatch.setenv("LOCALCHAT_MODEL", "@box")
    session = Session(None, load_settings(), Preset())
    ask(session, f"{TEXT}\n\nHow many lorries came?")
    ask(session, GERMAN)
    assert FACT in remote.generations[-1]["messages"][-1]["content"] and vector_files() == before


def test_the_api_server_has_meaning_and_leaves_nothing(start_remote, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCALCHAT_HOME", str(tmp_path))
    remote = start_remote(window=1024)
    with Server(tmp_path, "-m", "@box") as server:
        server.ready()
        server.chat(f"{TEXT}\n\n{GERMAN}")
    assert FACT in remote.generations[-1]["messages"][-1]["content"] and not vector_files()


def test_an_index_is_embedded_and_so_is_a_new_file(session, tmp_path):
    (tmp_path / "lorries.txt").write_text("".join(FILLER[:40]))
    added = json.loads(run("index", "add", "notes", tmp_path, "--wait", "--json").stdout)
    assert added["embedded"] == added["passages"] > 0
    (tmp_path / "key.txt").write_text(FACT)
    session.use_indexes(["notes"])
    ask(session, GERMAN)
    assert ask(session, GERMAN)[0].startswith(FACT)
    assert ask(session, "Merci beaucoup")[0] == ""


def test_a_killed_recall_worker_is_started_again(session):
    ask(session, f"{TEXT}\n\n{GERMAN}")
    psutil.Process(pid := recall_worker()).kill()
    wait_for(lambda: is_gone(pid) and all(model.pid != pid for model in client.status().models))
    assert FACT in ask(session, GERMAN)[0]


def test_words_answer_if_the_recall_model_cannot_load(store, recall_encoder, tmp_path, monkeypatch):  # noqa: F811
    broken = shutil.copytree(recall_encoder.path, tmp_path / "broken", copy_function=shutil.copyfile)
    config = json.loads((broken / "config.json").read_text())
    (broken / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 99}))
    monkeypatch.setenv("LOCALCHAT_RECALL_MODEL", str(broken))
    sources, notices = ask(Session(store, load_settings(), Preset()), f"{TEXT}\n\nWhere is the spare key?")
    assert FACT in sources and any("by words alone" in notice for notice in notices)
