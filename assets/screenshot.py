"""Takes screenshot.svg again, from a real chat in a home of its own.

python assets/screenshot.py MODEL     # an installed model that calls tools. It needs mcp-server-time
"""

import asyncio
import os
import re
import sys
import tempfile
from pathlib import Path

from localchat import client
from localchat.chats.store import ChatStore
from localchat.config import folder, load_settings
from localchat.tools.config import add_server
from localchat.tui.app import ChatApp
from localchat.tui.screens.consent import ToolApproval
from localchat.tui.widgets.prompt import PromptInput

EARLIER = [
    "Rename a git branch",
    "What does HTTP 418 mean?",
    "Translate “good morning” into French",
    "Why is the sky blue?",
]
QUESTIONS = [
    "Write a short Python function that counts the words in a file. Use one code block.",
    "/tools time",
    "What time is it in Tokyo?",
]


async def screenshot(model: str, store: ChatStore) -> str:
    app = ChatApp(store, load_settings().updated(model=model, temperature=0, window=2048))
    async with app.run_test(size=(128, 36)) as pilot:

        async def send(text: str) -> None:
            app.query_one(PromptInput).set_text(text)
            await pilot.press("enter")
            await pilot.pause(1)
            while app.controller.workspace.current.busy:
                await pilot.pause(1)
                if isinstance(app.screen, ToolApproval):
                    await pilot.pause(1)
                    await pilot.press("y")

        for question in EARLIER:
            for text in "/set max_tokens 4", question, "/new":
                await send(text)
        for question in QUESTIONS:
            await send(question)
        app.clear_notifications()
        await pilot.pause(1)
        return app.export_screenshot()


def main() -> None:
    models = folder("data") / "models"
    with tempfile.TemporaryDirectory() as home:
        os.environ["LOCALCHAT_HOME"] = home
        with ChatStore() as store:
            (folder("data") / "models").symlink_to(models)
            add_server("time", {"command": sys.executable, "args": ["-m", "mcp_server_time"]})
            try:
                svg = asyncio.run(screenshot(sys.argv[1], store))
            finally:
                client.stop()
    # Rich links to web fonts, which a page that embeds the image does not load.
    svg = re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    Path(__file__).with_suffix(".svg").write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    main()
