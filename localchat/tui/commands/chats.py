"""Commands on whole chats."""

import re
from dataclasses import dataclass

from textual.app import App

from localchat.chats.export import as_json, as_markdown, write_new
from localchat.chats.records import Chat, Hit
from localchat.errors import UsageError
from localchat.session.mentions import expanded
from localchat.threads import in_thread
from localchat.tui.actions import Perform
from localchat.tui.composer import Composer
from localchat.tui.open_chat import OpenChat
from localchat.tui.paths import typed_path
from localchat.tui.screens.dialogs import Confirm, LineDialog
from localchat.tui.widgets.prompt import PromptInput
from localchat.tui.widgets.sidebar import Sidebar
from localchat.tui.widgets.transcript import Transcript
from localchat.tui.workspace import Workspace

_NAME_CHARS = 40


@dataclass
class ChatCommands:
    app: App[None]
    workspace: Workspace
    composer: Composer
    sidebar: Sidebar
    transcript: Transcript
    prompt: PromptInput

    def _target(self) -> Chat:
        """The chat that is highlighted in the list, while the user is there, or else the open one."""
        hit = self.sidebar.highlighted if self.sidebar.has_focus_within else None
        if chat := hit.chat if hit else self.workspace.current.state.chat:
            return chat
        raise UsageError("This chat has no messages yet, so it is not saved.", "Send a message first.")

    def _is_open(self, chat: Chat) -> bool:
        return chat.id == self.workspace.current.state.chat_id

    async def _switch_to(self, chat: OpenChat) -> None:
        await self.composer.switch_to(chat)
        self.sidebar.request_list()

    async def open(self, hit: Hit) -> None:
        """Open a chat, at the message that a search found."""
        if not self._is_open(hit.chat):
            await self._switch_to(await self.workspace.get(hit.chat.id))
        self.prompt.focus()
        chat = self.workspace.current
        if hit.message_id is None or chat.busy:
            return
        if all(message.id != hit.message_id for message in chat.state.branch):
            await in_thread(chat.session.switch_branch, hit.message_id)
            self.workspace.changed()
        for index, message in enumerate(chat.state.branch):
            if message.id == hit.message_id:
                self.transcript.reveal(index)

    async def do_new(self, _command: Perform) -> None:
        await self._switch_to(self.workspace.new())

    async def do_chats(self, _command: Perform) -> None:
        """Go to the list, or from there hide it."""
        wanted = self.sidebar.wanted = not self.sidebar.has_focus_within
        self.sidebar.set_shown(wanted)
        (self.sidebar.rows if wanted else self.prompt).focus()

    async def do_search(self, command: Perform) -> None:
        self.sidebar.start_search(command.argument)

    async def do_rename(self, command: Perform) -> None:
        chat, store = self._target(), self.workspace.store
        if title := command.argument or await LineDialog("Rename", chat.title).ask(self.app):
            await in_thread(store.rename, chat.id, title)
            chat = await in_thread(store.get, chat.id)
            if self._is_open(chat):
                self.workspace.current.session.update(chat=chat)
            self.workspace.changed()
            self.sidebar.request_list()

    async def do_delete(self, _command: Perform) -> None:
        chat, store = self._target(), self.workspace.store
        if self.workspace.replying_in(chat.id):
            raise UsageError("That chat is still replying.", "Stop the reply first.")
        if await Confirm("Delete", f"Delete “{chat.title or 'Untitled'}” for good?").ask(self.app):
            if self._is_open(chat):
                await self._switch_to(self.workspace.new())
            await in_thread(store.delete, chat.id)
            await self.composer.remove_pasted()
            self.prompt.set_history(await in_thread(store.prompts))
            self.sidebar.request_list()

    async def do_export(self, command: Perform) -> None:
        chat, store = self._target(), self.workspace.store
        suggested = re.sub(r"\W+", "-", chat.title.lower())[:_NAME_CHARS].strip("-") or chat.id
        title = "Export to a .md or .json file"
        if name := command.argument or await LineDialog(title, f"{suggested}.md").ask(self.app):
            path = expanded(await in_thread(typed_path, name))
            is_json = path.suffix.lower() == ".json"
            await in_thread(lambda: write_new(path, as_json(store, [chat]) if is_json else as_markdown(store, chat)))
            self.app.notify(f"Wrote {path.absolute()}.")
