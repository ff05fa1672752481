import asyncio
import sys
import threading
from contextlib import nullcontext
from pathlib import Path

import pytest

from localchat.chats.records import SavedMessage
from localchat.tui.completion import suggest
from localchat.tui.desktop import edit_in_editor
from localchat.tui.widgets import prompt
from tests.tui.user import saved_chat

pytestmark = pytest.mark.usefixtures("scripted")


async def test_a_paste_never_sends_and_holds_no_escapes(start, store):
    async with start() as user:
        await user.paste("one\r\ntwo\x1b[2J\n")
        await user.until(lambda: user.typed == "one\ntwo␛[2J\n")
        assert store.chats() == []


async def test_history_outlives_the_app_and_spares_the_draft(start):
    async with start() as user:
        await user.ask("first")
    async with start() as user:
        await user.until(lambda: user.prompt.sent)
        await user.press("x", "up")
        assert user.typed == "first"
        await user.press("down")
        assert user.typed == "x"


async def test_deleting_a_chat_while_going_through_its_history(start, store):
    chat = saved_chat(store, "old", "Yes.")
    for text in "one", "two":
        store.remember_prompt(text, chat.id)
    async with start(size=(120, 30)) as user:
        await user.until(lambda: user.prompt.sent)
        await user.press("up", "up", "ctrl+l")
        await user.sees("d delete")
        await user.press("down", "d")
        await user.sees("Delete “old”")
        await user.press("y")
        await user.until(lambda: not user.prompt.sent)
        await user.press("escape")
        await user.sees("enter send")
        await user.press("down")
        assert user.typed == "one"


async def test_an_edit_never_costs_the_draft(start, store):
    chat = saved_chat(store, "old", "Yes.")
    async with start(chat) as user:
        await user.press("o", "k", "ctrl+up")
        await user.until(lambda: user.typed == "old")
        await user.press("ctrl+r")
        await user.is_told("A question is being edited")
        Path("a.png").write_bytes(b"\x89PNG\r\n")
        await user.send("see @a.png now")
        await user.is_told("it is damaged")
        assert user.typed == "see @a.png now"
        await user.press("ctrl+q")
    assert store.draft(chat.id) == "ok\n\nsee @a.png now"


async def test_what_was_sent_is_no_longer_a_draft(start, store, monkeypatch):
    create, may_save = store.create, threading.Event()
    monkeypatch.setattr(store, "create", lambda: may_save.wait(60) and create())
    async with start() as user:
        await user.until(lambda: user.chat.state.engine)
        await user.send("slow to save")
        saving = asyncio.create_task(user.chat.save_draft())
        await user.pilot.pause()
        may_save.set()
        await saving
        await user.replied()
    assert store.draft() == store.draft(store.latest().id) == ""


async def test_slash_commands_complete_and_a_wrong_one_is_kept(start):
    async with start() as user:
        await user.press("/", "t", "h", "i")
        await user.sees("Turn reasoning on or off")
        await user.press("enter")
        await user.until(lambda: user.chat.session.settings.think)
        await user.send("/nonsense")
        await user.is_told("/nonsense is not a command")
        assert user.typed == "/nonsense"
        assert (await user.ask("/etc/hosts is what?")).content == "You said: /etc/hosts is what?"


async def test_a_mentioned_file_is_prefilled_and_attached(start, requests):
    Path("my notes.txt").write_bytes("café at noon\r\n".encode("utf-16"))
    async with start() as user:
        await user.press("@", "m")
        await user.sees("my notes.txt")
        await user.press("tab")
        await user.sees("+ my notes.txt")
        [ahead] = await user.until(lambda: requests)
        await user.ask(user.typed + "when?")
        question = user.chat.state.branch[0]
    assert question.content == '<file name="my notes.txt">\ncafé at noon\n</file>\n\n@"my notes.txt" when?'
    assert (
        ahead.prefill_only
        and question.content.startswith(ahead.messages[-1].content)
        and "café" in ahead.messages[-1].content
    )


async def test_enter_takes_a_loose_match_only_once_it_is_highlighted(start):
    Path("src").mkdir()
    for name in "src/property.py", "src/notes.txt", "notes.txt":
        Path(name).touch()
    async with start() as user:
        for text in "@property", "@notes.txt":
            await user.press(*text)
            await user.sees(f"src/{text[1:]}")
            await user.press("enter")
            await user.until(lambda text=text: user.prompt.sent[-1:] == [text])
            await user.replied()
        for keys in [*"@prop", "tab"], [*"@prop", "down", "enter"], [*"@propertypy", "enter"]:
            await user.press(*keys)
            await user.until(lambda: user.typed == "@src/property.py ")
            user.prompt.set_text("")
        await user.press(*"@prop")
        await user.sees("src/property.py")
        await user.press("escape")
        await user.until(lambda: "src/property.py" not in user.text)


async def test_typing_goes_on_while_a_folder_is_read_and_a_long_path_keeps_both_ends(start, monkeypatch):
    path = Path("top", *["subfolder"] * 9, "quarterly_report.md")
    path.parent.mkdir(parents=True)
    path.touch()
    may_list = threading.Event()
    monkeypatch.setattr(prompt, "suggest", lambda *arguments: may_list.wait(60) and suggest(*arguments))
    async with start() as user:
        await user.press(*"@quar")
        assert user.typed == "@quar" and not user.prompt.suggestions.chosen
        may_list.set()
        await user.until(lambda: any("top/sub" in row and "/quarterly_report.md" in row for row in user.rows))
        await user.press("tab")
        await user.until(lambda: user.typed == f"@{path.as_posix()} ")


async def test_a_dragged_in_binary_file_is_refused_by_name_and_the_text_kept(start, store):
    Path("a b.png").write_bytes(b"\x89PNG\r\n")
    async with start() as user:
        await user.paste(f"'{Path('a b.png').absolute()}'")
        await user.sees("Cannot read")
        text = user.typed + "what is this?"
        await user.send(text)
        await user.is_told("a b.png: it is damaged")
        assert user.typed == text and store.chats() == []


async def test_a_file_can_be_dragged_in_after_an_at_sign_or_a_command(start):
    path = Path("a b.txt").absolute()
    path.touch()
    async with start() as user:
        await user.press("@")
        await user.paste(path.as_uri())
        await user.until(lambda: user.typed == f'@"{path}" ')
        await user.send(f"/attach {path.as_uri()}")
        await user.until(lambda: user.typed == f'@"{path}" ')


async def test_a_mistyped_path_is_pointed_out(start):
    async with start() as user:
        await user.ask("read @nots.txt and tell @bob.")
        assert [note.message for note in user.app._notifications] == [
            "@nots.txt names no file, so it was sent as text."
        ]


async def test_editing_a_question_from_ask_keeps_its_input(start, store):
    chat = saved_chat(store, SavedMessage("user", "piped log\n\nwhy?", "why?", ("stdin",)), "Because.")
    async with start(chat) as user:
        await user.press("ctrl+up")
        await user.sees("Editing")
        await user.ask("when?")
        assert user.chat.state.branch[0].content == "piped log\n\nwhen?"


async def test_the_editor_writes_the_message(start, monkeypatch):
    Path("edit.py").write_text("import sys; open(sys.argv[1], 'a').write(' and more\\n')")
    async with start() as user:
        monkeypatch.setattr(user.app, "suspend", nullcontext)
        monkeypatch.setenv("VISUAL", f"{sys.executable} edit.py")
        await user.press("a", "ctrl+g")
        await user.until(lambda: user.typed == "a and more")
        monkeypatch.setenv("VISUAL", "./no-such-editor")
        await user.press("ctrl+g")
        await user.is_told("Cannot edit with './no-such-editor'")
        assert user.typed == "a and more"


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_in_the_editor_is_the_editors(tmp_path, monkeypatch):
    editor = tmp_path / "my editor"
    editor.write_text('#!/bin/sh\nkill -INT $PPID\necho more >> "$1"\n')
    editor.chmod(0o700)
    monkeypatch.setenv("VISUAL", str(editor))
    assert edit_in_editor("and ") == "and more"


async def test_options_system_prompt_and_presets_belong_to_one_chat(start, store, home, requests):
    (home / "config.toml").write_text('[presets.terse]\nsystem = "Be terse."\ntop_k = 3\n')
    async with start() as user:
        await user.send("/set temperature hot")
        await user.is_told("temperature: expected float")
        await user.send("/preset terse")
        await user.press("ctrl+s")
        await user.sees("Be terse.")
        await user.press("tab", "x", "enter")
        await user.sees("temperature: expected float")
        await user.press("backspace", "0", "enter")
        await user.sees("temperature 0")
        await user.ask("one")
        chat = store.latest()
        await user.press("ctrl+n")
        await user.sees("New chat")
        await user.ask("two")
    async with start(chat) as user:
        await user.ask("three")
    asked = [(r.messages[0].content, r.sampling.temperature, r.sampling.top_k) for r in requests if not r.prefill_only]
    assert asked == [("Be terse.", 0, 3), ("two", None, None), ("Be terse.", 0, 3)]


async def test_a_preset_does_not_tie_a_chat_to_this_machines_device(start, store, home):
    (home / "config.toml").write_text('device = "cpu"\n[presets.terse]\ntop_k = 3\n')
    async with start(saved_chat(store, "hi", "Hello.")) as user:
        await user.send("/preset terse")
        await user.is_told("applied")
    assert (store.latest().settings.top_k, store.latest().settings.device) == (3, None)


async def test_keys_can_be_remapped(start, home):
    (home / "config.toml").write_text('[keys]\nsend = "ctrl+j"\nnewline = "enter"\nthink = "f5"\nhelp = "f9"\n')
    async with start() as user:
        await user.press("a", "enter", "b", "f5", "f1", "ctrl+j")
        await user.sees("You said: a", "ctrl+j send", "f9 help")
        assert user.chat.state.branch[0].content == "a\nb" and user.chat.session.settings.think


async def test_the_palette_runs_an_action_and_the_theme_is_remembered(start):
    async with start() as user:
        await user.press("ctrl+p")
        await user.sees("Commands")
        await user.press(*"them", "enter")
        await user.sees("localchat-light")
        await user.press("down")
        await user.until(lambda: user.app.theme == "localchat-light")
        await user.press("escape")
        await user.until(lambda: user.app.theme == "localchat-dark")
        await user.send("/theme nord")
        await user.until(lambda: user.app.theme == "nord")
    async with start() as user:
        assert user.app.theme == "nord"
