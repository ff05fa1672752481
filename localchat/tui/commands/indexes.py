"""Chooses the indexes that the open chat searches."""

from dataclasses import dataclass

from textual.app import App

from localchat.index.names import CHATS, NONE, existing, index_names
from localchat.threads import in_thread
from localchat.tui.actions import Perform
from localchat.tui.screens.dialogs import Choice, Picker
from localchat.tui.workspace import Workspace

_HOW_TO_ADD = "Make one in a terminal with: localchat index add NAME PATH"


@dataclass
class IndexCommands:
    app: App[None]
    workspace: Workspace

    async def do_index(self, command: Perform) -> None:
        session, names = self.workspace.current.session, await in_thread(index_names)
        in_use = session.state.indexes
        if not (name := command.argument or await self._choose(names, in_use)):
            return
        kept = [one for one in in_use if one.casefold() != name.casefold()]
        if name.casefold() == NONE:
            wanted = []
        elif len(kept) < len(in_use):
            wanted = kept
        else:
            wanted = [*kept, await in_thread(existing, name)]
        await in_thread(session.use_indexes, [one for one in wanted if one in names])  # another may have been removed
        searched = ", ".join(session.state.indexes)
        self.app.notify(f"Your next questions search: {searched}." if searched else "This chat searches no index.")
        self.workspace.changed()
        self.workspace.warm_up()

    async def _choose(self, names: list[str], in_use: tuple[str, ...]) -> str | None:
        choices = [
            Choice(name, name, "Every saved chat" * (name == CHATS), "on" if name in in_use else "off")
            for name in names
        ]
        if in_use:
            choices.append(Choice(NONE, NONE, "Turn them all off"))
        return await Picker("Turn an index on or off for this chat", choices, note=_HOW_TO_ADD).ask(self.app)
