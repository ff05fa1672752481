import asyncio

import psutil
import pytest
from textual import events

from localchat.chats.records import SavedMessage
from localchat.tui.screens.consent import QUIET_SECONDS
from tests.odd_server import add_odd_server, call, logged
from tests.scripted import set_script
from tests.tui.user import saved_chat


@pytest.fixture
def log(tmp_path, scripted):
    add_odd_server(tmp_path / "log")
    set_script(scripted.path, {"not allow": "Very well.", "did": "It is done."})
    return tmp_path / "log"


async def with_tools(user):
    await user.send("/tools odd")
    await user.is_told("odd is on, with 1 tool: act")


async def answer(user, key):
    await user.sees("esc stop the reply")
    await asyncio.sleep(QUIET_SECONDS)
    await user.press(key)
    await user.until(lambda: "esc stop the reply" not in user.text)


async def test_a_call_is_shown_asked_about_folded_and_kept_as_text(start, log):
    how = "[/b] **x** \x1b[2J" + " word" * 16 + " END"
    async with start() as user:
        await user.sees("/tools  let the model use tools", "/index", "attach a file", "switch the model")
        await with_tools(user)
        await user.send(f"say:{call(how)}")
        await user.sees("esc stop the reply")
        user.app.clear_notifications()
        await user.sees("server  odd", "tool    act", 'how: "[/b] **x**', "once", "always in this chat", "tools odd")
        assert logged(log)[1] == []
        await answer(user, "y")
        await user.replied()
        user.app.clear_notifications()
        await user.sees("▸ odd.act", "│ did [/b] **x** ␛[2J word", "It is done.")
        assert "│ word word" not in user.text
        await user.click("▸ odd.act")
        await user.sees("▾ odd.act", "│ word word word word word word END")
    assert not psutil.pid_exists(logged(log)[0][0])


async def test_typing_that_runs_into_the_dialog_allows_nothing_and_a_retry_asks_again(start, log):
    async with start() as user:
        await with_tools(user)
        await user.send(f"say:{call('a')}")
        await user.sees("esc stop the reply")
        await asyncio.sleep(QUIET_SECONDS)
        for key in "and":
            user.app.post_message(events.Key(key, key))
        await user.sees("You were typing")
        await user.press("y")
        await asyncio.sleep(2 * QUIET_SECONDS)
        assert "esc stop the reply" in user.text
        await user.press("tab")
        await answer(user, "n")
        assert (await user.replied())[-1].content == "Very well." and logged(log)[1] == []
        await user.press("ctrl+r")
        await answer(user, "y")
        assert (await user.replied())[-1].content == "It is done."
        await user.press("ctrl+r")
        await user.until(lambda: len(user.chat.state.branch[-1].siblings) == 2)
        assert logged(log)[1] == ["a"]


async def test_always_holds_for_one_chat_also_when_it_is_opened_again(start, log):
    async with start() as user:
        await with_tools(user)
        await user.send(f"say:{call('a')}")
        await answer(user, "a")
        await user.replied()
        first = user.chat.state.chat_id
        await user.press("ctrl+n")
        await user.sees("New chat")
        await with_tools(user)
        await user.send(f"say:{call('b')}")
        await answer(user, "escape")
        assert (await user.replied())[-1].run.status == "denied"
        await user.controller.composer.switch_to(await user.controller.workspace.get(first))
        assert (await user.ask(f"say:{call('c')}")).content == "It is done." and logged(log)[1] == ["a", "c"]


async def test_a_chat_in_the_background_waits_and_asks_when_it_is_opened(start, log, scripted):
    set_script(scripted.path, {"did": "It is done."}, step_seconds=0.02)
    async with start() as user:
        await with_tools(user)
        await user.send(f"say:{call('a')}")
        first = user.chat
        await user.press("ctrl+n")
        await user.sees("1 chat waiting for you")
        await user.controller.composer.switch_to(first)
        await answer(user, "y")
        assert (await user.replied())[-1].content == "It is done."


async def test_a_retry_repeats_no_call_that_ran(start, log):
    async with start() as user:
        await with_tools(user)
        await user.send(f"say:{call('a')}\n{call('b')}")
        for key, how in ("y", "a"), ("n", "b"):
            await user.sees(f'how: "{how}"')
            await asyncio.sleep(QUIET_SECONDS)
            await user.press(key)
        await user.replied()
        await user.press("ctrl+r")
        await user.until(lambda: len(user.chat.state.branch[-1].siblings) == 2)
        assert [one.role for one in await user.replied()] == ["user", "assistant", "tool", "tool", "assistant"]


async def test_escape_cancels_a_running_call_and_the_chat_goes_on(start, log):
    async with start() as user:
        await with_tools(user)
        await user.send(f"say:{call('hang')}")
        await answer(user, "y")
        await user.sees("running odd.act")
        await user.press("escape")
        assert "stopped" in (await user.replied())[-1].content
        assert (await user.ask("say:Still here.")).content == "Still here."


async def test_opening_a_chat_starts_no_server_and_one_that_fails_is_not_turned_on(start, store, log):
    add_odd_server(log, "dead", "die")
    async with start(saved_chat(store, SavedMessage("user", "Hi", tools=("odd",)), "Hello")) as user:
        await user.sees("cpu · torch", "tools odd")
        await user.until(lambda: not user.controller.tasks.running)
        assert logged(log) == ([], [])
        await user.send("/tools dead")
        await user.is_told("dead did not start")
        await user.until(lambda: user.chat.state.tools == ("odd",))


async def test_continue_goes_on_with_a_reply_that_was_cut(start, scripted):
    async with start(max_tokens=6) as user:
        await user.ask("say:Hello you")
        await user.click("continue")
        await user.until(lambda: [one.content for one in user.chat.state.branch[1:]] == ["Hello you"])
        await user.replied()
        await user.send("/continue")
        await user.is_told("There is no reply to continue.")


async def test_a_rewrite_is_shown_as_a_diff_and_written_on_the_users_word(start, scripted, tmp_path):
    (file := tmp_path / "here" / "a.toml").write_text("host = here\nport = 1\n")
    set_script(scripted.path, {"Fix": "```\nhost = here\nport = 2\n```"})
    async with start() as user:
        await user.ask("@a.toml Fix")
        await user.sees("Rewrites a.toml  +1 -1", "-port = 1", "+port = 2")
        for key, port in ("n", 1), ("y", 2):
            await user.send("/apply")
            await user.sees("write the file")
            await user.press(key)
            await user.until(lambda: not user.controller.tasks.running)
            assert file.read_text() == f"host = here\nport = {port}\n"
