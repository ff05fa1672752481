"""A reply's sources: their rows, their list, and the ways to where they are from."""

import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from localchat.chats.records import SavedMessage, Stats
from localchat.messages import Context, Source
from localchat.tui.source_file import find_file
from tests.tui.user import saved_chat

pytestmark = pytest.mark.usefixtures("scripted")
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs scripts and links")


def reply(*sources, recalled=(), system_messages=0):
    context = Context(1024, 80, recalled=recalled, sources=sources)
    return SavedMessage("assistant", "Found.", stats=Stats.of(context, system_messages))


def recorder(name):
    """A program that notes its arguments. Returns a function that reads them."""
    program = Path("bin", name).absolute()
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!{sys.executable}\nimport json, sys\nopen('arguments', 'w').write(json.dumps(sys.argv[1:]))")
    program.chmod(0o700)
    return lambda: Path("arguments").exists() and json.loads(Path("arguments").read_text() or "null")


async def test_the_best_few_are_shown_and_the_list_has_all(start, store):
    sources = [Source("/books/a.pdf", f"page {n}", f"Start {n}\n{'word ' * 40}End {n}") for n in range(1, 26)]
    async with start(saved_chat(store, "Where?", reply(*sources, recalled=(0,)))) as user:
        await user.sees("[1] a.pdf · page 1  Start 1 word", "[3] a.pdf · page 3")
        assert "[4]" not in user.text and "recalled" not in user.text
        await user.click("22 more sources")
        await user.sees("Sources, the best first")
        await user.press(*"25", "enter")
        await user.sees("25/25 · a.pdf · page 25", "End 25", "There is no file /books/a.pdf here now.")
        assert "o open" not in user.text
        await user.press("escape")
        await user.sees("25. a.pdf · page 25")
        await user.press("up", "enter")
        await user.click("c copy")
        await user.until(lambda: user.app.clipboard == sources[23].text)
        await user.send("/sources 26")
        await user.is_told("That reply has 25 sources. Give a number from 1 to 25.")


async def test_a_reply_from_before_sources_keeps_its_rows(start, store):
    async with start(saved_chat(store, "The code is 42", "Noted.", "Code?", reply(recalled=(0,)))) as user:
        await user.sees("↑ recalled The code is 42")
        await user.send("/sources")
        await user.is_told("That reply has no sources.")


async def test_a_source_in_this_chat_leads_to_its_message(start, store):
    source = Source("", "message 3", "is 42", message=3)  # the request began with a system prompt
    texts = ["First\n" * 9, "Yes.", "The code is 42", *["Fine.", "filler"] * 15, reply(source, system_messages=1)]
    async with start(saved_chat(store, *texts)) as user:
        await user.sees("[1] this chat · message 3  is 42")
        await user.press("shift+tab", "s")
        await user.sees("1. this chat")
        await user.press("enter")
        await user.sees("enter go to the message")
        await user.press("enter")
        await user.until(lambda: "The code is 42" in user.rows[2])


async def test_another_chat_is_named_opened_and_missed(start, store):
    other = saved_chat(store, "Where is the key?", "Under the mat.", title="Keys")
    source = Source("Keys", f"chat {other.id}", "the mat", chat_id=other.id, position=1)
    chat = saved_chat(store, "Key?", reply(source))
    async with start(chat) as user:
        await user.click(f"[1] Keys · chat {other.id}")
        await user.sees("Under the mat.")
        await user.click("go to that chat")
        await user.until(lambda: user.chat.state.chat_id == other.id)
    async with start(chat) as user:
        await user.sees("[1] Keys")
        store.delete(other.id)
        user.app.on_app_focus()
        await user.click("[1] a deleted chat")
        await user.sees("That chat has been deleted")


async def test_names_and_passages_are_only_text(start, store):
    source = Source("[b]a\x1b[2J\n\0[@click=app.quit]", "sheet [/x]", "[/INST] \x1b]52;c;x\x07")
    async with start(saved_chat(store, "Where?", reply(source))) as user:
        for keys in (), ("shift+tab", "s"), ("enter",):
            await user.press(*keys)
            await user.sees("[b]a␛[2J ␀[@click=app.quit]", "[/INST] ␛]52", "c copy" if "enter" in keys else "")
            assert "\x1b" not in user.text


@posix
@pytest.mark.parametrize(
    ("editor", "wanted"), [("vim", ["+10", "{}"]), ("code", ["--goto", "{}:10"]), ("other", ["{}"])]
)
async def test_a_script_opens_in_the_editor_at_its_line(start, store, monkeypatch, editor, wanted):
    path, arguments = Path("-c {line}; $(touch ran).sh"), recorder(editor)
    path.write_text("#!/bin/sh\ntouch ran\n")
    path.chmod(0o700)
    monkeypatch.setenv("VISUAL", f"bin/{editor}")
    async with start(saved_chat(store, "Where?", reply(Source(path.name, "lines 10-14", "touch")))) as user:
        monkeypatch.setattr(user.app, "suspend", nullcontext)
        await user.send("/sources 1")
        await user.sees("o open in your editor at line 10")
        await user.press("o")
        assert await user.until(arguments) == [word.format(path.resolve()) for word in wanted]
        assert not Path("ran").exists()


@posix
async def test_a_document_goes_to_the_systems_opener(start, store, monkeypatch):
    path, arguments = Path("my report.pdf").resolve(), recorder("open" if sys.platform == "darwin" else "xdg-open")
    path.write_bytes(b"%PDF-1.7")
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("WAYLAND_DISPLAY", "test")
    async with start(saved_chat(store, "Where?", reply(Source(str(path), "page 3", "text")))) as user:
        await user.click("[1] my report.pdf")
        await user.click("o open the file")
        assert await user.until(arguments) == [str(path)]


@posix
def test_nothing_that_could_run_is_a_document(tmp_path):
    files = {"a.pdf": b"#!/bin/sh", "b.docx": b"\x7fELF\0", "c.jar": b"PK\x03\x04\0", "d.command": b"%PDF-\nrm x"}
    for name, data in (files | {"e.html": b"<script>", "f.XLSX": b"PK\x03\x04\0"}).items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "g.pdf").symlink_to("d.command")
    (tmp_path / "loop.pdf").symlink_to("loop.pdf")
    os.mkfifo(tmp_path / "pipe.txt")
    found = {path.name: file for path in tmp_path.iterdir() if (file := find_file(Source(str(path), "", "")))}
    assert {name for name, file in found.items() if file.is_document} == {"f.XLSX"}
    assert {name for name, file in found.items() if file.is_text} == {"a.pdf", "d.command", "e.html", "g.pdf"}
