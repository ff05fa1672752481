import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest

from localchat.chats import database
from localchat.chats.records import SavedMessage
from localchat.chats.store import ChatNotFoundError, ChatStore, database_path
from localchat.errors import StorageError
from tests.conftest import ROOT, run
from tests.pictures import image

FIXTURE = ROOT / "tests/fixtures/chats-v1.db"


@pytest.fixture
def path():
    database_path().parent.mkdir(parents=True)
    return shutil.copyfile(FIXTURE, database_path())


def execute(path, statement):
    with closing(sqlite3.connect(path)) as sql, sql:
        return sql.execute(statement).fetchall()


def check_whole(store):
    tools, trip = store.chats()
    assert (trip.id, trip.title, trip.created) == ("0123456789", "Trip to Kraków", 1_700_000_000)
    assert (trip.settings.model, trip.settings.system, trip.settings.temperature) == (
        "org/model:int8",
        "Be brief.",
        0.2,
    )
    question, reply = store.branch(trip.id)
    assert (question.shown, question.files, question.pinned) == ("When do we leave?", ("plan.txt",), True)
    assert question.content == '<file name="plan.txt">\nFriday, 9:40\n</file>\n\nWhen do we leave?'
    assert (reply.content, reply.reasoning, len(reply.siblings)) == ("On Friday 🚆", "The plan says so.", 2)
    assert (reply.stats.context.dropped, reply.stats.usage.completion_tokens) == ((1, 2), 5)
    assert (reply.stats.timings.reply_tok_s, reply.stats.engine.backend) == (20.5, "torch")
    failed = store.switch(trip.id, reply.siblings[0])[-1]
    assert (failed.content, failed.status, failed.error) == ("On Fr", "failed", "The worker died.")
    _, call, result = store.branch(tools.id)
    assert (call.tool_calls[0].name, result.tool_call_id, result.content) == ("weather", "call_1", "晴天")
    assert [[hit.chat.id for hit in store.search(word)] for word in ("krakow", "晴")] == [[trip.id], [tools.id]]
    assert (store.draft(trip.id), store.prompts()) == ("And back?", ["When do we leave?"])


def test_a_version_1_database_opens_whole(path):
    with ChatStore() as store:
        check_whole(store)


def test_a_version_1_database_is_migrated_by_its_first_write_that_succeeds(path):
    with ChatStore() as store:
        store.branch("0123456789")
        with pytest.raises(ChatNotFoundError):
            store.add("none", None, SavedMessage("user"))
        assert execute(path, "PRAGMA user_version") == [(1,)]
        chat = store.create()
        store.add(chat.id, None, SavedMessage("user", images=(image(),)))
        assert execute(path, "PRAGMA user_version") == [(2,)] and store.image_data(image().digest) == image().data
        store.delete(chat.id)
        check_whole(store)


def test_a_version_2_database_opens_whole(path):
    shutil.copyfile(FIXTURE.with_name("chats-v2.db"), path)
    with ChatStore() as store:
        question, _ = store.branch("2222222222")
        assert [(each.name, each.width, each.height, each.at) for each in question.images] == [
            ("left.png", 64, 16, 0),
            ("right.jpg", 32, 32, 8),
        ]
        assert all(sha256(store.image_data(each.digest)).hexdigest() == each.digest for each in question.images)
        store.delete("2222222222")
        check_whole(store)
    assert execute(path, "SELECT count(*) FROM images") == [(0,)]


def test_a_migration_runs_once_and_a_failed_one_changes_nothing(path, monkeypatch):
    released, addition = database.MIGRATIONS, "ALTER TABLE drafts ADD COLUMN extra"
    monkeypatch.setattr(database, "MIGRATIONS", [*released, (addition, "NOT SQL")])
    with pytest.raises(StorageError), ChatStore() as store:
        store.pin(1)
    assert path.read_bytes() == FIXTURE.read_bytes()
    monkeypatch.setattr(database, "MIGRATIONS", [*released, (addition,)])
    for _ in range(2):
        with ChatStore() as store:
            store.pin(1)
    with ChatStore() as store:
        check_whole(store)
    assert execute(path, "PRAGMA user_version") == [(len(released) + 1,)]


DAMAGE = {
    "newer": (lambda path: execute(path, "PRAGMA user_version = 99"), "newer localchat"),
    "foreign": (lambda path: execute(path, "PRAGMA application_id = 7"), "not a localchat database"),
    "garbage": (lambda path: path.write_bytes(b"not a database " * 400), "damaged"),
    "one byte": (lambda path: path.write_bytes(b"S"), "damaged"),
    "cut short": (lambda path: os.truncate(path, path.stat().st_size // 3), "damaged"),
    "bad type": (lambda path: execute(path, "UPDATE chats SET title = x'00'"), "damaged"),
    "lost column": (lambda path: execute(path, "ALTER TABLE chats DROP COLUMN leaf"), "damaged"),
    "bad schema": (
        lambda path: path.write_bytes(path.read_bytes().replace(b"chats_by_time", b"\xff" * 13, 1)),
        "damaged",
    ),
    "bad row": (lambda path: execute(path, "UPDATE chats SET settings = '{'"), "damaged"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_or_newer_database_is_reported_and_left_as_it_is(path, kind):
    damage, told = DAMAGE[kind]
    damage(path)
    before = path.read_bytes()
    with pytest.raises(StorageError, match=told) as caught, ChatStore() as store:
        store.chats()
    assert str(path) in str(caught.value) and path.read_bytes() == before


def test_a_full_disk_loses_only_the_write_that_met_it(path):
    with ChatStore() as store:
        with store.transaction(write=True) as sql:
            sql.execute("PRAGMA max_page_count = 1")  # no page more than it has
        with pytest.raises(StorageError, match=r"disk is full.*free space"):
            store.add("0123456789", None, SavedMessage("user", "long " * 100_000))
        check_whole(store)
        sql.execute("PRAGMA max_page_count = 100000")
        assert store.add("0123456789", None, SavedMessage("user", "long " * 100_000)).id


def test_a_home_that_cannot_be_made_is_one_error(home):
    home.write_text("a file")
    done = run("chats", "list")
    assert done.returncode == 1 and "Cannot use the chat database" in done.stderr


READ_ONLY = """
import os, sys
from pathlib import Path
from localchat.chats.store import ChatStore
from localchat.errors import StorageError
Path("/").as_uri()  # imports what it needs while it still may
if os.getuid() == 0:  # whom permissions do not bind
    os.setuid(65534)
try:
    with ChatStore(Path(sys.argv[1])) as store:
        print(len(store.chats()))
        store.create()
except StorageError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_in_a_read_only_home_chats_can_be_read_and_a_write_is_one_error():
    with tempfile.TemporaryDirectory() as name:  # tmp_path is closed to other users
        path = shutil.copyfile(FIXTURE, Path(name, "chats.db"))
        path.chmod(0o444)
        path.parent.chmod(0o555)
        told = subprocess.run([sys.executable, "-c", READ_ONLY, path], capture_output=True, text=True)
        path.parent.chmod(0o700)
        assert told.stdout.startswith("2\nCannot use the chat database") and "permissions" in told.stdout, told
        assert path.read_bytes() == FIXTURE.read_bytes()


WRITER = """
from localchat.chats.records import SavedMessage
from localchat.chats.store import ChatStore
input()
with ChatStore() as store:
    chat, parent = store.create(), None
    for number in range(50):
        parent = store.add(chat.id, parent, SavedMessage("user", str(number))).id
"""


def test_several_processes_create_and_write_one_database_at_once():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER], stdin=subprocess.PIPE) for _ in range(4)]
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.close()
    assert [writer.wait(60) for writer in writers] == [0] * 4
    with ChatStore() as store:
        assert [[int(m.content) for m in store.branch(chat.id)] for chat in store.chats()] == [list(range(50))] * 4
