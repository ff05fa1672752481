"""Chooses the tools of the open chat, and asks before one runs."""

import asyncio
import threading
from dataclasses import dataclass
from typing import cast

from textual.app import App

from localchat.messages import Notice, Progress
from localchat.session.call_events import Answer, ApprovalWanted
from localchat.session.session import Session
from localchat.text import plural
from localchat.threads import in_thread
from localchat.tools.config import NONE, existing, read_entries, server_names
from localchat.tools.entries import describe
from localchat.tui.actions import Perform
from localchat.tui.open_chat import OpenChat
from localchat.tui.screens.consent import ToolApproval
from localchat.tui.screens.dialogs import Choice, Picker
from localchat.tui.workspace import Workspace

_HOW_TO_ADD = "Add a server in a terminal with: localchat mcp add NAME -- COMMAND"
_NAMED_TOOLS = 6
_STARTING_SECONDS = 2.0


@dataclass
class ToolCommands:
    app: App[None]
    workspace: Workspace

    async def do_tools(self, command: Perform) -> None:
        session = self.workspace.current.session
        if not (name := command.argument or await self._choose(session)):
            return
        on = session.state.tools
        kept = [] if name.casefold() == NONE else [one for one in on if one.casefold() != name.casefold()]
        if len(kept) < len(on) or name.casefold() == NONE:
            session.use_tools(kept)
            self.app.notify(f"Tools in this chat: {', '.join(kept)}." if kept else "This chat has no tools.")
        else:
            await self._turn_on(session, await in_thread(existing, name))
        self.workspace.changed()
        self.workspace.warm_up()

    async def _turn_on(self, session: Session, name: str) -> None:
        """It is on at once, for a question that is sent while its server starts."""
        session.use_tools([*session.state.tools, name])
        self.workspace.changed()

        def report(event: Progress | Notice) -> None:
            if isinstance(event, Notice):
                self.app.notify(event.text, severity="warning")
            else:
                self.app.notify(f"Starting {name}…", timeout=_STARTING_SECONDS)

        if not (offered := await in_thread(session.toolbox.open, [name], threading.Event(), report)):
            session.use_tools(one for one in session.state.tools if one != name)
            return
        names = ", ".join([each.name for each in offered[:_NAMED_TOOLS]] + ["…"] * (len(offered) > _NAMED_TOOLS))
        self.app.notify(f"{name} is on, with {plural(len(offered), 'tool')}: {names}")

    async def _choose(self, session: Session) -> str | None:
        on, entries, choices = session.state.tools, await in_thread(read_entries), []
        for name in dict.fromkeys([*server_names(entries), *on]):
            tools = ", ".join(each.name for each in session.toolbox.offered([name]))
            choices.append(Choice(name, name, tools or describe(name, entries)[1], "on" if name in on else "off"))
        if on:
            choices.append(Choice(NONE, NONE, "Turn them all off"))
        return await Picker("Turn tools on or off for this chat", choices, note=_HOW_TO_ADD).ask(self.app)

    async def approve(self, chat: OpenChat, call: ApprovalWanted) -> None:
        """The dialog closes by itself if the turn is stopped in another way."""
        dialog = ToolApproval(call)
        ended = asyncio.wrap_future(call.answer)
        ended.add_done_callback(lambda _: dialog.action_answer(None))
        answer = await dialog.ask(self.app)
        if answer is None:
            chat.stop()
        elif call.answer.set_running_or_notify_cancel():
            self.workspace.keep_permissions(chat)
            call.answer.set_result(cast(Answer, answer))
