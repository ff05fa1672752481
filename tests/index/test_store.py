"""Indexes of folders and of chats, searched by words."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from localchat.chats.records import SavedMessage, Stats
from localchat.chats.store import ChatStore
from localchat.config import disk_cache_folder
from localchat.errors import StorageError
from localchat.index import store as store_module
from localchat.index import updating
from localchat.index.folders import refresh_folders
from localchat.index.names import CHATS, index_path
from localchat.index.search import IndexSearch
from localchat.index.store import IndexStore
from localchat.messages import Context, Notice
from localchat.session.indexes import search_indexes
from tests.conftest import ROOT
from tests.tui.user import saved_chat

BOILER = "The boiler is serviced every October."


@pytest.fixture
def notes(tmp_path):
    (folder := tmp_path / "notes").mkdir()
    (folder / "house.txt").write_text(f"Rooms\n\n{BOILER}\n")
    (folder / "car.txt").write_text("The winter tyres are in the cellar.")
    with IndexStore("notes", create=True) as store:
        store.add_roots([str(folder)])
    return folder


def search(question, name="notes", told=None, **options):
    return search_indexes([name], question, None, ([] if told is None else told).append, **options)


def refresh(report=lambda _: None):
    with IndexStore("notes") as store:
        return refresh_folders(store, report)


def stored_bytes(name):
    return b"".join(path.read_bytes() for path in index_path(name).parent.glob(f"*{name}*"))


def test_a_question_notices_edited_new_and_deleted_files(notes):
    [source] = search("When is the boiler serviced?")
    assert (source.name, source.location) == (str(notes / "house.txt"), "lines 1-3")
    assert refresh().read == 0
    before = (notes / "house.txt").stat()
    (notes / "house.txt").write_text(f"Rooms\n\n{BOILER.replace('October', 'January')}\n")
    os.utime(notes / "house.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    (notes / "car.txt").unlink()
    (notes / "new.md").write_text("The piano tuner comes in May.")
    assert "January" in search("When is the boiler serviced?")[0].text
    assert search("Where are the winter tyres?") == [] and b"cellar" not in stored_bytes("notes")
    assert search("When does the piano tuner come?")[0].name.endswith("new.md")


def test_documents_are_found_by_their_place(notes):
    for name in "budget.xlsx", "empty-cells.pdf":
        shutil.copy(ROOT / "tests/documents/files" / name, notes)
    assert search("Raffle paid in")[0].location == "page 1"
    assert search("budget")[0].location.startswith("sheet ")


def test_a_file_that_cannot_be_read_is_named_once(notes):
    (notes / "scan.pdf").write_bytes(b"%PDF-1.4 cut")
    for count in 1, 0:
        told = []
        assert search("boiler", told=told)
        assert sum(isinstance(event, Notice) and "scan.pdf" in event.text for event in told) == count


def test_ignore_files_are_honoured(notes):
    for name in "build/a.txt", "a.log", "keep.log", "sub/secret.txt", "sub/b.txt", ".hidden/c.txt":
        (notes / name).parent.mkdir(exist_ok=True)
        (notes / name).write_text("text")
    (notes / ".gitignore").write_bytes(b"\xef\xbb\xbfbuild/\r\n*.log\r\nC:\\temp\\\r\n")
    (notes / ".localchatignore").write_text("!keep.log\ncar.*")
    (notes / "sub/.ignore").write_text("/secret.txt")
    refresh()
    with IndexStore("notes") as store:
        assert sorted(store.stamps()) == [str(notes / name) for name in ("house.txt", "keep.log", "sub/b.txt")]


def test_a_folder_that_is_away_is_not_searched_and_not_read_again(notes):
    refresh()
    away, told = notes.rename(notes.with_name("away")), []
    assert search("boiler", told=told) == [] and "not there any more" in told[0].text
    away.rename(notes)
    assert refresh().read == 0 and search("boiler")


def test_reading_goes_on_where_it_was_stopped(notes, monkeypatch):
    monkeypatch.setattr(updating, "_SAVE_PASSAGES", 5)
    monkeypatch.setattr(store_module, "SEGMENT_PASSAGES", 4)
    for n in range(20):
        (notes / f"{n}.txt").write_text(f"Locker {7000 + n}")

    def stop(progress):
        if progress.done == 12:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        refresh(stop)
    assert refresh().read == 12
    (notes / "3.txt").unlink()
    assert [n for n in range(20) if f"Locker {7000 + n}" not in [s.text for s in search(f"{7000 + n}")]] == [3]


def test_a_damaged_or_newer_index_is_refused_and_kept(notes):
    with closing(sqlite3.connect(index_path("notes"))) as sql:
        sql.execute("PRAGMA user_version = 99")
    with pytest.raises(StorageError, match="newer localchat"):
        search("boiler")
    index_path("notes").write_bytes(b"not a database" * 99)
    with pytest.raises(StorageError, match="localchat index rm notes"):
        search("boiler")
    assert index_path("notes").read_bytes().startswith(b"not a")


def test_an_index_of_version_1_opens_and_its_words_still_match():
    index_path(CHATS).parent.mkdir(parents=True)
    shutil.copyfile(ROOT / "tests/fixtures/index-v1.db", index_path("old"))
    with IndexStore("old") as store:
        assert (store.roots(), store.counts(), store.embedded("key")) == (["/notes"], (2, 1, 2), (1, 2))
        for question, name in ("boiler serviced", "/notes/house.pdf"), ("门锁密码", "/notes/船屋.txt"):
            assert IndexSearch([store], [], question).ranked(None)[0].document == name


def test_chats_are_searched_but_not_the_open_one_or_the_same_question():
    with ChatStore() as store:
        chat = saved_chat(
            store, "Choose a font for the poster.", "Use Garamond as the poster's font.", title="Choose a fon"
        )
        saved_chat(store, "Which font for the poster?")
    found = search("Which font for the poster?", CHATS)
    assert {(source.name, source.location) for source in found} == {("Choose a fon", f"chat {chat.id}")}
    assert any("Garamond" in source.text for source in found)
    assert search("Which font for the poster?", CHATS, open_chat=chat.id) == []


def test_deleting_a_chat_deletes_its_passages_and_vectors():
    with ChatStore() as store:
        secret, _ = saved_chat(store, "The safe's code is zanzibar."), saved_chat(store, BOILER)
        assert search("zanzibar", CHATS)
        with IndexStore(CHATS) as index:
            made = [(at, text, text.upper().encode()) for at, text in index.without_vectors("key", -1, 1000)]
            index.add_vectors("key", made)
            store.delete(secret.id)
            assert index.embedded("key") == (1, 1) and b"zanzibar" not in stored_bytes(CHATS).lower()
    assert search("zanzibar", CHATS) == [] and search("boiler", CHATS)


def test_deleting_a_chat_deletes_the_disk_cache_of_those_that_quoted_it():
    with ChatStore() as store:
        secret, quoting, other = (saved_chat(store, text) for text in ("The code is zanzibar.", "The code?", BOILER))
        stats = Stats.of(Context(2048, 30, sources=tuple(search("zanzibar", CHATS))))
        store.add(quoting.id, None, SavedMessage("assistant", "I won't say.", stats=stats))
        for chat in quoting, other:
            disk_cache_folder(chat.id).mkdir(parents=True)
        store.delete(secret.id)
    assert list(disk_cache_folder().iterdir()) == [disk_cache_folder(other.id)]
