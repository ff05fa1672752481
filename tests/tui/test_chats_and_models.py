import json
from pathlib import Path

import pytest

from localchat import client
from localchat.chats.records import SavedMessage
from localchat.config import Preset, Settings
from localchat.errors import StorageError
from localchat.models.records import Record, record_folder, write_record
from localchat.models.remotes import add_remote
from localchat.tui.app import ChatApp
from tests.scripted import scripted_model
from tests.tui.user import saved_chat


def install(name):
    model_id = f"{name}:full"
    write_record(Record(model_id, scripted_model(record_folder(model_id) / "weights").path, "quantized"))
    return model_id


async def test_search_opens_the_matching_message_even_on_another_branch(start, store, scripted, requests):
    chat = saved_chat(store, "fruit?", "A ripe quince.", *["more", "words"] * 30)
    store.add(chat.id, store.branch(chat.id)[0].id, SavedMessage("assistant", "A pear."))
    saved_chat(store, "another chat", "Yes.")
    async with start() as user:
        await user.press("d", "ctrl+f")
        await user.sees("another chat", "fruit?")
        await user.press(*"quin")
        await user.until(lambda: "another chat" not in user.text)
        await user.press("enter")
        await user.until(lambda: "Search" not in user.text and "‹ 1/2 ›" in user.text)
        assert "A ripe quince." in user.text and user.typed == ""
        await user.until(lambda: requests and requests[0].prefill_only and requests[0].chat.id == chat.id)
        await user.press("ctrl+n")
        await user.until(lambda: user.typed == "d")


async def test_rename_export_and_delete(start, store, scripted):
    kept, doomed = saved_chat(store, "keep me", "Yes."), saved_chat(store, "drop me", "Yes.")
    async with start(doomed, size=(120, 30)) as user:
        await user.send("/export out.json")
        await user.is_told("Wrote")
        assert json.loads(Path("out.json").read_text())["chats"][0]["id"] == doomed.id
        await user.send("/export out.json")
        await user.is_told("already exists")
        await user.press("ctrl+l", "down", "r")
        await user.sees("Rename")
        await user.press("K", "enter")
        await user.until(lambda: store.get(kept.id).title == "K")
        await user.press("up", "d")
        await user.sees("Delete “drop me”")
        await user.press("y")
        await user.until(lambda: "drop me" not in user.text)
    assert [chat.id for chat in store.chats()] == [kept.id]


def test_a_damaged_chat_is_reported_before_the_app_runs(store):
    chat = saved_chat(store, "hi", "Hello.")
    with store.transaction(write=True) as sql:
        sql.execute("UPDATE messages SET details = '{'")
    with pytest.raises(StorageError, match="damaged"):
        ChatApp(store, Settings(), chat)


async def test_a_long_chat_lays_out_only_what_is_near_the_view(start, store, scripted):
    chat = saved_chat(store, *(f"message {number}" for number in range(2000)))
    async with start(chat) as user:
        await user.sees("message 1999")
        await user.press("shift+tab", "home")
        await user.sees("message 0", "message 3")
        assert sum(map(bool, user.transcript._laid)) < 100


async def test_a_chat_whose_model_is_gone_opens_and_offers_another(start, store, scripted):
    install("me/other")
    async with start(saved_chat(store, "old question", "Old reply", settings=Preset(model="me/gone:int8"))) as user:
        await user.sees("Old reply", "gone:int8 · not installed")
        await user.send("again")
        await user.until(lambda: user.typed == "again")
        user.app.clear_notifications()
        await user.click("choose another model")
        await user.sees("Installed", "other:full")
        await user.press("enter")
        await user.sees("other:full · cpu")
        assert (await user.ask("again")).content == "You said: again"
    assert store.latest().settings.model == "me/other:full"


async def test_removing_a_model_asks_first(start, scripted):
    model_id = install("me/spare")
    async with start() as user:
        await user.press("ctrl+o")
        await user.sees("spare:full")
        await user.press(*"spa", "ctrl+d")
        await user.sees(f"Removing {model_id} frees")
        assert record_folder(model_id).exists()
        await user.press("y")
        await user.is_told(f"Removed {model_id}")
        assert not record_folder(model_id).exists()


async def test_a_remote_says_once_that_it_is_remote_and_that_its_window_is_assumed(start, start_remote, monkeypatch):
    start_remote("other", window=8192)
    async with start(model="@box") as user:
        told = []
        monkeypatch.setattr(user.app, "notify", lambda text, **_: told.append(text))
        await user.until(lambda: user.chat.state.engine)
        for text in "one", "two":
            assert (await user.ask(text)).content == f"echo: {text}"
    assert ["is remote" in text for text in told] == [True, False] and "is assumed" in told[1]


async def test_a_remote_is_always_marked_and_gets_nothing_before_it_is_sent(
    start, store, scripted, requests, monkeypatch
):
    add_remote("box", "http://gpu-box.invalid:8000")
    load, loaded = client.load, []
    monkeypatch.setattr(client, "load", lambda model, options: loaded.append(model.id) or load(scripted, options))
    Path("secret.txt").write_text("private")
    async with start(saved_chat(store, "hi", "Hello", settings=Preset(model="@box"))) as user:
        await user.sees("sent to gpu-box.invalid:8000")
        await user.paste("@secret.txt ")
        await user.sees("+ secret.txt")
        await user.until(lambda: user.chat.state.engine)
        await user.press("ctrl+o")
        await user.sees("Remote: your text leaves this machine", "@box", "sent to gpu-box.invalid:8000")
        assert set(loaded) == {"@box"} and requests == []
        await user.press("escape", "ctrl+n")
        await user.until(lambda: "scripted:full" in user.text and "sent to" not in user.text)
