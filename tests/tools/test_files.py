import os
import shutil
import sys
import threading
from pathlib import Path

import pytest

from localchat.config import folder
from localchat.tools import file_search, files, working_folder
from localchat.tools.base import MAX_RESULT_CHARS, ToolError
from localchat.tools.files import FileTools
from tests.documents.samples import pdf

needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links and pipes")


@pytest.fixture
def root(tmp_path):
    write(tmp_path, {"outside/secret.txt": "SECRET"})
    return write(tmp_path / "root", {"notes.txt": "one\nThe Spare key\nthree\n", "src/main.py": "key = 1\n"})


@pytest.fixture
def call(root):
    return lambda name, /, **arguments: FileTools(root).call(name, arguments, threading.Event()).text


@pytest.fixture
def refusal(call):
    def cause(name, /, **arguments):
        with pytest.raises(ToolError) as raised:
            call(name, **arguments)
        return raised.value.cause

    return cause


def write(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def test_the_three_tools(root, call):
    assert [tool.name for tool in FileTools(root).tools(threading.Event())] == [
        "list_files",
        "search_files",
        "read_file",
    ]
    assert call("list_files") == "notes.txt\nsrc/\nsrc/main.py"
    assert call("search_files", query="KEY") == "notes.txt:2: The Spare key\nsrc/main.py:1: key = 1"
    assert call("search_files", query="key", path="src") == "src/main.py:1: key = 1"
    assert call("search_files", query="Main") == "src/main.py: (the name matches)"
    assert call("search_files", query="k.y").startswith("No match")
    assert call("read_file", path="notes.txt") == "one\nThe Spare key\nthree"


def test_harmless_slips_are_understood(root, call, refusal, monkeypatch):
    monkeypatch.setenv("HOME", str(root.parent))
    monkeypatch.setenv("USERPROFILE", str(root.parent))
    for top in "", " ", ".", "./", "/", None, str(root), "src/..":
        assert call("list_files", path=top) == call("list_files")
    for path in "./src//main.py", "/src/main.py", "SRC/Main.py", str(root / "src/main.py"), "~/root/src/main.py":
        assert call("read_file", path=path) == "key = 1"
    assert call("read_file", path="notes.txt", start_line=0, end_line=-1) == call("read_file", path="notes.txt")
    assert call("read_file", path="notes.txt", start_line="3", end_line=99.0) == "three\n[Lines 3-3 of 3.]"
    assert 'Try "src/main.py"' in refusal("read_file", path="main.py")


@needs_posix
@pytest.mark.parametrize("path", ["../outside/{}", "src/../../outside/{}", "{outside}/{}", "~/{}", "out/{}", "to-{}"])
def test_nothing_outside_is_reached_or_told_of(root, call, refusal, monkeypatch, path):
    outside = root.parent / "outside"
    monkeypatch.setenv("HOME", str(outside))
    (root / "out").symlink_to(outside)
    for name in "secret.txt", "absent.txt":
        (root / f"to-{name}").symlink_to(outside / name)
    there, absent = (path.format(name, outside=outside) for name in ("secret.txt", "absent.txt"))
    for tool, more in ("read_file", {}), ("list_files", {}), ("search_files", {"query": "s"}):
        assert refusal(tool, path=there, **more) == refusal(tool, path=absent, **more).replace("absent", "secret")
    assert call("list_files") == "notes.txt\nsrc/\nsrc/main.py"
    assert call("search_files", query="secret").startswith("No match")


@needs_posix
@pytest.mark.parametrize("name", [".env", ".git/config", "a.log", "src/b.log", "build/deep/c.txt", "src/own.txt"])
def test_hidden_and_ignored_files_are_not_read_by_any_name(root, call, refusal, name):
    write(root, {".gitignore": "*.log\nbuild/\n!c.txt", "src/.ignore": "own.txt", name: "SECRET"})
    (root / "link.txt").symlink_to(name)
    (root / "chain.txt").symlink_to("link.txt")
    (root / "folder").symlink_to((root / name).parent)
    for path in name, name.upper(), str(root / name), "link.txt", "chain.txt", f"folder/{Path(name).name}":
        assert "There is no" in refusal("read_file", path=path)
        assert "There is no" in refusal("search_files", query="secret", path=path)
    assert call("list_files") == "notes.txt\nsrc/\nsrc/main.py"
    assert call("search_files", query="secret").startswith("No match")


def test_patterns_ignore_case_where_the_disk_does(root, refusal):
    write(root, {".gitignore": "Private.txt", ".GITIGNORE": "Private.txt", "private.TXT": "SECRET"})
    assert "There is no" in refusal("read_file", path="private.TXT")


def test_localchats_own_folders_are_hidden(root, call, monkeypatch):
    monkeypatch.setenv("LOCALCHAT_HOME", str(root / "own"))
    for kind in "config", "data", "state":
        write(folder(kind), {"keys.json": "SECRET"})
    assert call("search_files", query="secret").startswith("No match")


@needs_posix
def test_a_link_to_a_visible_file_is_read_but_not_a_pipe_or_a_loop(root, call, refusal):
    os.mkfifo(root / "pipe")
    for name, target in {"link.txt": "src/main.py", "to-pipe": "pipe", "loop": "loop"}.items():
        (root / name).symlink_to(target)
    (root.parent / "alias").symlink_to(root)
    through_alias = {"path": str(root.parent / "alias/link.txt")}
    assert FileTools(root.parent / "alias").call("read_file", through_alias, threading.Event()).text == "key = 1"
    for name in "pipe", "to-pipe", "loop":
        assert "There is no" in refusal("read_file", path=name)
    assert call("search_files", query="= 1") == "link.txt:1: key = 1\nsrc/main.py:1: key = 1"


def test_documents_and_encodings_are_read_as_attachments_are(root, call, refusal):
    write(root, {"a.pdf": pdf("Rent is due"), "b.txt": "x\r\ncafé rent".encode("utf-16"), "c.html": "<b>rent</b>"})
    write(root, {"d.png": b"\x89PNG rent", "e.txt": ""})
    shutil.copy(Path(__file__).parents[1] / "documents/files/budget.xlsx", root)
    found = call("search_files", query="RENT").split("\n")
    assert {"b.txt:2: café rent", "c.html:1: <b>rent</b>", "[Skipped 1 large or unreadable file: d.png]"} <= {*found}
    line = int(found[0].split(":")[1])
    assert call("read_file", path="a.pdf", start_line=line).startswith("Rent is due")
    assert "|" in call("read_file", path="budget.xlsx")
    assert "it is an image" in refusal("read_file", path="d.png")
    assert call("read_file", path="e.txt") == "The file is empty."


def test_a_match_far_into_a_line_is_shown(root, call):
    write(root, {"long.txt": "ß" * 5000 + " Cafe\u0301\xa0" + "x" * 5000})
    found = call("search_files", query="café x")
    assert "Cafe\u0301" in found and len(found) < 300


def test_a_long_file_says_where_to_go_on(root, call):
    write(root, {"long.txt": ("x" * 999 + "\n") * 1500, "line.txt": "y" * 2 * MAX_RESULT_CHARS})
    text = call("read_file", path="long.txt")
    assert len(text) <= MAX_RESULT_CHARS
    assert text.endswith("x\n[Lines 1-998 of 1500. For more, call read_file with start_line 999.]")
    text = call("read_file", path="line.txt")
    assert len(text) <= MAX_RESULT_CHARS and "cut short" in text


def test_a_listing_keeps_whole_levels(root, call, monkeypatch):
    monkeypatch.setattr(files, "MAX_LISTED", 4)
    write(root, {f"src/{number}.py": "" for number in range(9)})
    assert call("list_files").startswith("notes.txt\nsrc/\n[Deeper files are left out.")
    assert call("list_files", path="src").startswith("src/0.py\nsrc/1.py\nsrc/2.py\nsrc/3.py\n[Only the first 4")


def test_many_matches_are_cut_and_counted(root, call):
    write(root, {f"hit{number:02}.txt": "hit\n" * 60 for number in range(25)})
    found = call("search_files", query="hit")
    assert found.count("the name matches") == 20 and found.count(": hit") == 50
    assert "5 more matching names" in found and "250 more matching lines" in found and "5 of 27 files" in found
    assert "10 more matching lines" in call("search_files", query="hit", path="hit00.txt")


def test_a_huge_tree_is_searched_from_the_top_as_far_as_the_limits_go(call, monkeypatch):
    monkeypatch.setattr(working_folder, "MAX_WALKED", 2)
    assert call("search_files", query="key").startswith("notes.txt:2: The Spare key\n[The folder is too large")
    assert call("search_files", query="key", path="src") == "src/main.py:1: key = 1"
    monkeypatch.setattr(file_search, "SEARCH_SECONDS", -1)
    assert call("search_files", query="notes").startswith("notes.txt: (the name matches)\n[Stopped after")


@pytest.mark.parametrize(
    ("name", "arguments", "advice"),
    [
        ("write_file", {}, "Use one of list_files"),
        ("list_files", {"folder": "src"}, "only path"),
        ("read_file", {}, "needs a path"),
        ("read_file", {"path": "src"}, "Call list_files"),
        ("read_file", {"path": "notes.txt/x"}, "There is no"),
        ("read_file", {"path": "a\0\ud800" * 9999}, "There is no"),
        ("read_file", {"path": "notes.txt", "start_line": 9}, "from 1 to 3"),
        ("read_file", {"path": "notes.txt", "start_line": 3, "end_line": 2}, "3 or more"),
        ("search_files", {"query": " "}, "needs a query"),
        *(("list_files", {"path": wrong}, "one string") for wrong in (0, False, [], {})),
        *(("search_files", {"query": wrong}, "one string") for wrong in (1.5, True, ["a"])),
        *(("read_file", {"path": "notes.txt", "end_line": n}, "line number") for n in (True, 1.5, -7, "x", [], {})),
    ],
)
def test_a_wrong_call_is_told_what_to_do(refusal, name, arguments, advice):
    cause = refusal(name, **arguments)
    assert advice in cause and len(cause.encode()) < 1000


@pytest.mark.parametrize(
    ("name", "arguments"), [("read_file", {"path": "notes.txt"}), ("search_files", {"query": "a"})]
)
def test_a_cancel_does_not_wait_for_a_slow_file(root, monkeypatch, name, arguments):
    cancelled, finished = threading.Event(), threading.Event()
    monkeypatch.setattr(working_folder, "read_file", lambda *_, **__: cancelled.set() or finished.wait(60))
    with pytest.raises(ToolError, match="cancelled"):
        FileTools(root).call(name, arguments, cancelled)
    finished.set()
