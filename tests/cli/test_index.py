import json
import os

import pytest

from tests.conftest import run
from tests.shared_service import home, scripted, shared  # noqa: F401

BOILER = "The boiler is serviced every October."
PNG = b"\x89PNG\r\n\x1a\n" + bytes(100)
pytestmark = pytest.mark.usefixtures("scripted")


@pytest.fixture
def notes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "notes").mkdir()
    (folder / "house.txt").write_text(BOILER)
    return folder


def sources(*arguments):
    return json.loads(run("ask", "--json", *arguments).stdout)["sources"]


def test_add_list_search_and_remove(notes):
    (notes / "photo.png").write_bytes(PNG)
    (notes.parent / "odd.txt").write_text("A \x1b[31mred\x1b[0m herring")
    added = run("index", "add", "Notes", "notes", "odd.txt").stderr
    assert "Skipped notes/photo.png" in added and "has 2 files" in added and "localchat pull recall" in added
    listed = json.loads(run("index", "list", "--json").stdout)
    assert [(each["name"], each["files"], each["skipped"]) for each in listed] == [("Notes", 2, 1), ("chats", 0, 0)]
    assert run("index", "search", "notes", "boiler").stdout == f"notes/house.txt: line 1\n    {BOILER}\n"
    assert "A ␛[31mred" in run("index", "search", "notes", "herring").stdout
    assert "Removed 1 file" in run("index", "rm", "notes", "odd.txt").stderr
    assert json.loads(run("index", "search", "notes", "herring", "--json").stdout) == []
    run("index", "rm", "notes")
    assert "Notes" not in run("index", "list").stdout and (notes / "house.txt").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["index", "add", "chats", "notes"], "is built in"),
        (["index", "add", "../up", "notes"], "cannot be the name of an index"),
        (["index", "add", "new", "missing"], "missing"),
        (["ask", "--index", "new", "Hi"], "There is no index 'new'. Choose from: chats."),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(notes, home, arguments, said):  # noqa: F811
    done = run(*arguments)
    assert done.returncode and said in done.stderr and not (home / "data").exists()


@pytest.mark.skipif(os.name == "nt", reason="a name cannot have a line break there")
def test_a_skipped_files_name_stays_on_one_line(notes):
    (notes / "old\nphoto.png").write_bytes(PNG)
    assert "old photo.png: " in run("index", "add", "notes", "notes").stderr
    (notes / "new\nphoto.png").write_bytes(PNG)
    assert "new photo.png: " in run("ask", "--index", "notes", "When is the boiler serviced?").stderr


def test_ask_names_its_sources_and_a_chat_keeps_its_indexes(notes):
    run("index", "add", "notes", "notes")
    done = run("ask", "--index", "notes", "When is the boiler serviced?")
    assert "every October" in done.stdout and "Sources:\n  notes/house.txt: line 1\n" in done.stderr
    assert sources("-c", "And the boiler?") == [
        {"name": str(notes / "house.txt"), "location": "line 1", "text": BOILER}
    ]
    assert sources("-c", "thanks") == sources("-c", "--index", "none", "And the boiler?") == []


def test_chats_are_searched_only_when_asked_for(home):  # noqa: F811
    run("ask", f"{BOILER} say:Noted.")
    assert sources("--no-save", "When is the boiler serviced?") == [] and not (home / "data/indexes").exists()
    source = sources("--index", "chats", "When is the boiler serviced?")[0]
    assert source["location"].startswith("chat ") and BOILER in source["text"]


def test_a_folder_that_became_a_link_is_searched_and_can_be_removed(notes):
    (notes / "car").mkdir()
    (notes / "car/tyres.txt").write_text("The winter tyres are in the cellar.")
    run("index", "add", "notes", "notes")
    notes.symlink_to(notes.rename(notes.with_name("moved")))
    assert "notes/car/tyres.txt" in run("index", "search", "notes", "winter tyres").stdout
    assert "Removed 2 files" in run("index", "rm", "notes", "notes").stderr


def test_a_removed_index_is_mentioned_once(notes):
    run("index", "add", "notes", "notes")
    run("ask", "--index", "notes", "When is the boiler serviced?")
    run("index", "rm", "notes")
    assert ["has been removed" in run("ask", "-c", "Boiler?").stderr for _ in range(2)] == [True, False]
