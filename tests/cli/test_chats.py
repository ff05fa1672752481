import json
import shutil
from pathlib import Path

import pytest

from localchat.chats.store import database_path
from tests.chats.exports import SAMPLES
from tests.conftest import ROOT, run


@pytest.fixture
def saved():
    database_path().parent.mkdir(parents=True)
    shutil.copyfile(ROOT / "tests/fixtures/chats-v1.db", database_path())


def test_list_search_show_and_remove(saved):
    assert "0123456789" in run("chats", "list").stdout.splitlines()[2]
    [hit] = json.loads(run("chats", "search", "friday", "--json").stdout)
    assert (hit["id"], hit["snippet"]) == ("0123456789", "On Friday 🚆")
    shown = run("chats", "show", "0123").stdout
    assert "*Attached: plan.txt*" in shown and "On Friday" in shown and "9:40" not in shown
    assert run("chats", "rm", "0123", "nothing").returncode == 1
    assert run("chats", "rm", "0123").returncode == 0
    assert [chat["title"] for chat in json.loads(run("chats", "list", "--json").stdout)] == ["Weather?"]


def test_an_export_imports_into_another_home_with_nothing_lost(saved, tmp_path, monkeypatch):
    file = tmp_path / "all.json"
    assert run("chats", "export", "--all", "-o", file).returncode == 0
    assert run("chats", "export", "--all", "-o", file).returncode == 2
    monkeypatch.setenv("LOCALCHAT_HOME", str(tmp_path / "other"))
    done = run("chats", "import", "-", stdin=file.read_text("utf-8").replace("\n", "\r\n").encode("utf-16"))
    assert "Imported 2 chats" in done.stderr
    assert renumbered(run("chats", "export", "--all", "--json").stdout) == renumbered(file.read_text("utf-8"))


def test_chats_from_other_apps_are_found_and_go_on_with_the_users_model(scripted, tmp_path):
    archive = Path(shutil.make_archive(tmp_path / "export", "zip", SAMPLES))
    done = run("chats", "import", "-", stdin=archive.read_bytes())
    assert done.stderr == "Imported 3 chats.\nLeft out 1 empty chat, 1 image.\n"
    [hit] = json.loads(run("chats", "search", "bowline", "--json").stdout)
    run("chats", "rm", *set(done.stdout.split()) - {hit["id"]})
    assert run("ask", "--continue", "say:Yes").stdout == "Yes\n"
    again = json.loads(run("chats", "import", SAMPLES, "--json").stdout)
    assert [(chat["new"], chat["added_messages"]) for chat in again] == [(True, 4), (True, 2), (False, 0)]
    assert run("chats", "show", hit["id"]).stdout.endswith("hitch.\n\n## User\n\nsay:Yes\n\n## Assistant\n\nYes\n")


def test_one_bad_file_imports_nothing(tmp_path):
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04")
    done = run("chats", "import", SAMPLES, tmp_path / "cut.zip")
    assert done.returncode == 1 and "cut.zip: the zip is damaged" in done.stderr
    assert json.loads(run("chats", "list", "--json").stdout) == []


def renumbered(export):
    chats = json.loads(export)["chats"]
    for chat in chats:
        places = {message["id"]: place for place, message in enumerate(chat["messages"])}
        chat["leaf"] = places[chat["leaf"]]
        for message in chat["messages"]:
            message["id"], message["parent"] = places[message["id"]], places.get(message.get("parent"))
    return chats


def test_a_pipe_gets_utf_8_whatever_the_locale(saved, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "Trip to Kraków" in run("chats", "list").stdout


def test_a_home_with_spaces_accents_and_the_marks_of_a_url(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCALCHAT_HOME", str(tmp_path / "José 家 #%20"))
    run("chats", "import", "-", stdin=b'[{"role": "user", "content": "kept"}]')
    assert "kept" in run("chats", "list").stdout and database_path().stat().st_size


def test_escapes_in_a_chat_never_reach_the_terminal():
    run("chats", "import", "-", stdin=json.dumps([{"role": "user", "content": "hi \x1b[2J\x9b"}]).encode())
    for command in ["list"], ["search", "hi"], ["show"], ["export"], ["export", "--json"]:
        printed = run("chats", *command).stdout
        assert "[2J" in printed and "\x1b" not in printed and "\x9b" not in printed, command
