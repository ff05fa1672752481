"""Whole screens, as text. After a change that is meant, run these with UPDATE_SNAPSHOTS=1 and read the diff."""

import os
from pathlib import Path

import pytest

from localchat.chats.records import SavedMessage, Stats
from localchat.messages import Context, EngineInfo, Timings, Usage
from tests.tui.user import saved_chat

REPLY = """## Slices
Use `[::-1]`:
```python
print('abc'[::-1])
```
- 反转 works too

| in | out |
|----|-----|
| ab | ba  |
"""
STATS = Stats(
    Context(1024, 80), (), "stop", Usage(80, 40), Timings(reply_tok_s=31.5), EngineInfo("a/b:int8", "", "", "")
)


@pytest.fixture
def chat(store, scripted):
    question = SavedMessage("user", "code\n\nHow do I reverse text?", "How do I reverse text?", ("a.py",), pinned=True)
    return saved_chat(store, question, SavedMessage("assistant", REPLY, reasoning="Slices do it.", stats=STATS))


@pytest.mark.parametrize(
    ("name", "size", "keys"),
    [("narrow", (80, 24), []), ("wide", (120, 32), []), ("help", (80, 24), ["f1"]), ("settings", (80, 24), ["ctrl+s"])],
)
async def test_snapshot(start, chat, name, size, keys):
    path = Path(__file__).parent / "snapshots" / f"{name}.txt"
    async with start(chat, size) as user:
        await user.sees("cpu · torch")
        await user.until(lambda: not user.controller.tasks.running)
        await user.press(*keys)
        await user.sees("esc close" if keys else "ctrl+j")
        if os.environ.get("UPDATE_SNAPSHOTS"):
            path.write_text(user.text + "\n", encoding="utf-8")
        await user.until(lambda: user.text + "\n" == path.read_text(encoding="utf-8"), seconds=10)


async def test_other_themes_and_a_tiny_terminal_can_be_drawn(start, chat):
    async with start(chat, (120, 32)) as user:
        for theme in "localchat-light", "ansi-dark":
            user.app.theme = theme
            await user.pilot.pause()
            assert "print('abc'[::-1])" in user.text
        await user.press("ctrl+l")
        await user.pilot.resize_terminal(36, 24)  # the list leaves the prompt no room
        assert "Search" in user.text
        await user.pilot.resize_terminal(12, 6)
        await user.press("ctrl+p")
        await user.press("pagedown", "escape")
        await user.pilot.resize_terminal(80, 24)
        await user.sees("31.5 tok/s")
