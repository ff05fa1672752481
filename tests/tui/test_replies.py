import os
import signal

import pytest

from localchat import client
from localchat.errors import StorageError
from tests.scripted import set_script
from tests.tui.user import saved_chat

pytestmark = pytest.mark.usefixtures("scripted")
LONG = "".join(f"row {number}\n" for number in range(90))


def said(branch):
    return [message.content for message in branch]


async def test_a_reply_is_shown_with_its_speed_and_saved(start, store):
    async with start() as user:
        await user.press("h", "i", "ctrl+j", "y", "o", "enter")
        await user.sees("You said: hi", "tok/s", "scripted:full · cpu", "/ 1,024")
        await user.replied()
    assert said(store.branch(store.latest().id)) == ["hi\nyo", "You said: hi\nyo"]


async def test_markup_and_escapes_are_shown_as_text_everywhere(start, store):
    nasty = "[/INST] [b List<String> \x1b]0;x\x07"
    async with start(saved_chat(store, f"say:{nasty}"), size=(130, 30)) as user:
        await user.press("ctrl+r")
        await user.until(lambda: user.text.count("[/INST] [b List<String>") == 4)  # list, title, question, reply
        user.app.notify(nasty)
        await user.until(lambda: any("[/INST] [b" in row[70:] for row in user.rows))
        await user.press("ctrl+up")
        await user.until(lambda: "␛]0;x␇" in user.typed)
        await user.replied()
        await user.send("/delete")
        await user.sees("Delete “say:[/INST] [b")
        assert "\x1b" not in user.text and "\x07" not in user.text


async def test_escape_keeps_the_partial_reply_and_returns_what_was_queued(start, store, scripted):
    set_script(scripted.path, {"long": LONG}, step_seconds=0.02)
    async with start() as user:
        await user.send("long")
        await user.sees("row 1")
        await user.send("and then")
        await user.sees("next: and then")
        await user.press("escape")
        await user.sees("stopped")
        assert user.typed == "and then"
    reply = store.branch(store.latest().id)[-1]
    assert (
        reply.status == "stopped" and "row 1" in reply.content and reply.content == LONG[: len(reply.content)] != LONG
    )


async def test_a_message_sent_during_a_reply_follows_it(start, scripted):
    set_script(scripted.path, {"long": LONG}, step_seconds=0.02)
    async with start() as user:
        await user.send("long")
        await user.send("say:second")
        set_script(scripted.path, {"long": LONG})
        assert said(await user.replied()) == ["long", LONG, "say:second", "second"]


async def test_scrolling_up_holds_the_view_while_a_reply_streams(start, scripted):
    set_script(scripted.path, {"long": LONG}, step_seconds=0.005)
    async with start() as user:
        await user.send("long")
        await user.sees("row 22")
        await user.press("pageup")
        held = [row[:40] for row in user.rows[:18]]
        set_script(scripted.path, {"long": LONG})
        await user.replied()
        assert [row[:40] for row in user.rows[:18]] == held and "row 89" not in user.text
        await user.press("escape")
        await user.sees("row 89")


async def test_a_reply_goes_on_in_a_chat_that_was_left(start, store, scripted):
    set_script(scripted.path, {"long": LONG}, step_seconds=0.02)
    async with start() as user:
        await user.send("long")
        await user.sees("row 0")
        await user.press("ctrl+n")
        await user.sees("New chat")
        set_script(scripted.path, {"long": LONG})
        await user.until(lambda: store.branch(store.latest().id)[-1].content == LONG)
        assert "row" not in user.text


async def test_a_chat_that_was_left_keeps_its_draft_apart_from_what_is_queued(start, store, scripted):
    set_script(scripted.path, {"long": LONG}, step_seconds=0.05)
    async with start() as user:
        await user.send("long")
        await user.sees("row 0")
        left = user.chat
        await user.send("say:queued")
        await user.press("o", "k")
        await user.controller.composer.switch_to(user.controller.workspace.new())
        await user.controller.composer.switch_to(await user.controller.workspace.get(left.state.chat_id))
        assert user.typed == "ok"
        await user.controller.composer.switch_to(user.controller.workspace.new())
        set_script(scripted.path, {"long": LONG})
        await user.until(lambda: not left.busy and store.draft(left.state.chat_id) == "ok")
        assert said(left.state.branch)[2:] == ["say:queued", "queued"]


async def test_escape_closes_a_list_or_leaves_the_messages_before_it_stops_a_reply(start, scripted):
    set_script(scripted.path, {"long": LONG}, step_seconds=0.05)
    async with start() as user:
        await user.send("long")
        await user.sees("row 0")
        await user.press("/")
        await user.sees("Stop the reply")
        await user.press("escape", "shift+tab")
        await user.sees("esc back")
        await user.press("escape")
        await user.sees("esc stop")
        assert user.chat.busy and not user.chat._turn.cancelled


async def test_quitting_saves_the_reply_so_far_and_the_draft(start, store, scripted):
    set_script(scripted.path, {"long": LONG}, step_seconds=0.02)
    async with start() as user:
        await user.send("long")
        await user.sees("row 0")
        await user.press("o", "k", "ctrl+q")
    assert store.branch(store.latest().id)[-1].status == "stopped"
    async with start(store.latest()) as user:
        await user.until(lambda: user.typed == "ok")


async def test_retry_and_edit_make_branches_to_switch_between(start, scripted):
    async with start() as user:
        await user.ask("one")
        set_script(scripted.path, {"one": "Yet another answer"})
        await user.press("ctrl+r")
        await user.sees("Yet another answer", "‹ 2/2 ›")
        await user.replied()
        await user.click("‹")
        await user.sees("You said: one", "‹ 1/2 ›")
        await user.press("x", "ctrl+up")
        await user.until(lambda: user.typed == "one")
        await user.ask("two")
        assert said(user.chat.state.branch) == ["two", "You said: two"] and user.typed == "x"
        await user.press("shift+tab", "up", "left")
        await user.sees("Yet another answer")


async def test_copying_a_reply_and_its_code(start, store):
    reply = "Use:\n```python\nif x:\n\tprint(1)\n```\nor\n```sh\nls\n```"
    async with start(saved_chat(store, "how", reply)) as user:
        await user.press("ctrl+y")
        await user.until(lambda: user.app.clipboard == reply)
        await user.press("ctrl+t")
        await user.sees("Copy a code block")
        await user.press("down", "enter")
        await user.until(lambda: user.app.clipboard == "ls")
        user.app.clear_notifications()
        await user.until(lambda: "Copied" not in user.text)
        await user.click("copy")
        await user.until(lambda: user.app.clipboard == "if x:\n\tprint(1)")


async def test_selected_text_is_copied_without_margins_or_wrapping(start, store):
    code = "total = " + " + ".join(["number"] * 12) + "\n    done()"
    async with start(saved_chat(store, "how", f"```\n{code}\n```")) as user:
        await user.sees("done()")
        first, last = (next(y for y, row in enumerate(user.rows) if text in row) for text in ("total", "done()"))
        await user.pilot.mouse_down(offset=(2, first))
        await user.pilot.hover(offset=(40, last))
        await user.pilot.mouse_up(offset=(40, last))
        await user.press("ctrl+c")
        assert user.app.clipboard == code


async def test_reasoning_is_folded_until_asked_for(start):
    async with start() as user:
        await user.send("/system Be brief.")
        reply = await user.ask("say:<think>pondering\ndeeply</think>Four")
        assert (reply.reasoning, reply.content) == ("pondering\ndeeply", "Four")
        assert "│ pondering" not in user.text
        await user.click("Reasoning")
        await user.sees("│ pondering")


@pytest.mark.parametrize("system", [None, "Be brief."])
async def test_the_cut_is_marked_a_pinned_turn_stays_and_a_dropped_one_is_recalled(start, store, requests, system):
    filler = [text for number in range(14) for text in (f"filler {number} " + "pad " * 8, "Fine.")]
    chat = saved_chat(store, "Rule: be kind", "Yes.", "The vault code is zebra42", "Noted.", *filler)
    async with start(chat, size=(100, 130), system=system) as user:
        await user.press("shift+tab", "home", "p", "escape")
        await user.sees("◆ pinned")
        reply = await user.ask("What is the vault code?")
        dropped = [index - bool(system) for index in reply.stats.context.dropped]
        assert dropped[0] == 2
        await user.sees(
            f"{len(dropped)} earlier messages dropped", "[1] this chat · message 3  The vault code is zebra42"
        )
        divider = next(y for y, row in enumerate(user.rows) if "context window starts here" in row)
        assert user.chat.state.branch[dropped[-1] + 1].content.strip() in user.rows[divider + 2]
        await user.until(lambda: requests[-1].prefill_only and requests[-1].messages[-1].content == reply.content)


async def test_a_dead_worker_or_service_shows_an_error_and_a_retry(start, scripted):
    set_script(scripted.path, fault="crash")
    async with start() as user:
        await user.ask("hello")
        await user.sees("try again")
        set_script(scripted.path, {"hello": LONG}, step_seconds=0.02)
        await user.press("ctrl+r")
        await user.sees("row 1")
        os.kill(client.status().pid, signal.SIGKILL)
        await user.sees("row 1", "failed", "try again")
        set_script(scripted.path)
        await user.click("try again")
        await user.sees("You said: hello")
        assert "try again" not in user.text


async def test_a_question_or_reply_that_cannot_be_saved_stays_on_the_screen(start, store, monkeypatch):
    add, full_for = store.add, "user"

    def failing(chat_id, parent, message):
        if message.role == full_for:
            raise StorageError("The disk is full.")
        return add(chat_id, parent, message)

    monkeypatch.setattr(store, "add", failing)
    async with start() as user:
        await user.send("precious")
        await user.is_told("The disk is full.")
        assert user.typed == "precious" and store.chats() == []
        full_for = "assistant"
        await user.ask("precious")
        await user.sees("You said: precious", "The disk is full.")
        full_for = None
        await user.ask("more")
        assert said(store.branch(store.latest().id)) == ["precious", "more", "You said: more"]
