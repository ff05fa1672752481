"""Writes a reply's version of an attached file, once the user has seen the diff."""

from dataclasses import dataclass

from textual.app import App

from localchat.errors import UsageError
from localchat.session.applying import plan, rewrites_of
from localchat.threads import in_thread
from localchat.tui.actions import Perform
from localchat.tui.commands.messages import find_message
from localchat.tui.screens.consent import DiffDialog
from localchat.tui.screens.dialogs import Choice, Picker
from localchat.tui.workspace import Workspace


@dataclass
class RewriteCommands:
    app: App[None]
    workspace: Workspace

    async def do_apply(self, command: Perform) -> None:
        state = self.workspace.current.state
        at, reply = find_message(state.messages, command, lambda one: one.role == "assistant", "There is no reply yet.")
        if reply is state.streaming:
            raise UsageError("That reply is still running.", "Wait for its end.")
        branch = state.branch[: at + 1]
        found = {rewrite.file.name: rewrite for rewrite in await in_thread(rewrites_of, branch)}
        name = command.argument or (next(iter(found)) if len(found) == 1 else None)
        name = name or await Picker("Apply the change to", [Choice(name, name) for name in found]).ask(self.app)
        if name is None:
            return
        if name not in found:
            raise UsageError(f"That reply does not rewrite {name}.", f"Choose from: {', '.join(found)}.")
        change = await in_thread(plan, branch, found[name])
        if await DiffDialog(change).ask(self.app) == "write":
            await in_thread(change.write)
            self.app.notify(f"Wrote {change.path}.")
