"""Drives the app by keys and clicks, and reads its screen."""

import asyncio
import time

from textual import events

from localchat.chats.records import SavedMessage
from localchat.tui.widgets.prompt import PromptInput
from localchat.tui.widgets.transcript import Transcript


class User:
    def __init__(self, pilot):
        self.pilot, self.app, self.press = pilot, pilot.app, pilot.press
        self.controller = pilot.app.controller
        self.prompt, self.transcript = pilot.app.query_one(PromptInput), pilot.app.query_one(Transcript)

    @property
    def chat(self):
        return self.controller.workspace.current

    @property
    def rows(self):
        return [strip.text.rstrip() for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        return "\n".join(self.rows)

    @property
    def typed(self):
        return self.prompt.text

    async def until(self, condition, seconds=40):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline and self.app.is_running, f"timed out on:\n{self.text}"
            await asyncio.sleep(0.02)
        return result

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.text for text in texts))

    async def is_told(self, text):
        await self.until(lambda: any(text in note.message for note in self.app._notifications))
        self.app.clear_notifications()

    async def paste(self, text):
        self.app.post_message(events.Paste(text))
        await self.pilot.pause()

    async def send(self, text):
        self.prompt.set_text(text)
        text = self.typed
        await self.press("enter")
        await self.until(lambda: self.prompt.sent[-1:] == [text])
        await self.pilot.pause()

    async def replied(self):
        """The current branch, once the reply has ended."""
        await self.until(lambda: not self.chat.busy)
        await self.pilot.pause()
        return self.chat.state.branch

    async def ask(self, text):
        await self.send(text)
        return (await self.replied())[-1]

    async def click(self, text):
        await self.sees(text)
        y, row = next((y, row) for y, row in enumerate(self.rows) if text in row)
        await self.pilot.click(offset=(row.index(text), y))


def saved_chat(store, *texts, settings=None, title=""):
    """Questions and replies in turn."""
    chat, parent = store.create(settings, title), None
    with store.transaction(write=True):
        for number, text in enumerate(texts):
            message = text if isinstance(text, SavedMessage) else SavedMessage(("user", "assistant")[number % 2], text)
            parent = store.add(chat.id, parent, message).id
    return store.get(chat.id)
