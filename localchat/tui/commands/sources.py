"""Lists a reply's sources, shows one, and goes to where it is from."""

from dataclasses import dataclass

from textual.app import App

from localchat.chats.records import Hit, SavedMessage
from localchat.errors import UsageError
from localchat.messages import Source
from localchat.session import marks
from localchat.text import plural
from localchat.threads import in_thread
from localchat.tui.actions import Perform
from localchat.tui.commands.chats import ChatCommands
from localchat.tui.commands.messages import find_message
from localchat.tui.desktop import has_opener, open_document, show_in_editor
from localchat.tui.screens.dialogs import Choice, Offer, Picker
from localchat.tui.screens.source import SourceDialog
from localchat.tui.source_file import find_file
from localchat.tui.sources import citations, find_chat, read_titles, sources_of
from localchat.tui.suspend import suspended
from localchat.tui.widgets.transcript import Transcript
from localchat.tui.workspace import Workspace

_COPY = Offer("c", "copy", "copy")


@dataclass
class SourceCommands:
    app: App[None]
    workspace: Workspace
    chats: ChatCommands
    transcript: Transcript

    async def do_sources(self, command: Perform) -> None:
        messages = self.workspace.current.state.messages
        _, reply = find_message(messages, command, lambda one: one.role == "assistant", "There is no reply yet.")
        if not (sources := sources_of(reply)):
            raise UsageError("That reply has no sources.", "Only passages from an index or from cut text are listed.")
        cited = citations(reply, await in_thread(read_titles, self.workspace.store, [reply]))
        numbered = {str(number): pair for number, pair in enumerate(zip(sources, cited, strict=True), 1)}

        async def show(number: str) -> bool:
            source, citation = numbered[number]
            title = f"{number}/{len(sources)} · {citation.label}"
            return await (self._show_chat(title, source) if source.chat_id else self._show(title, source, reply))

        if command.argument in numbered:
            await show(command.argument)
        elif command.argument:
            raise UsageError(
                f"That reply has {plural(len(sources), 'source')}.", f"Give a number from 1 to {len(sources)}."
            )
        else:
            choices = [Choice(n, f"{n}. {citation.label}", citation.text) for n, (_, citation) in numbered.items()]
            chosen: str | None = None
            while chosen := await Picker("Sources, the best first", choices, chosen).ask(self.app):
                if await show(chosen):  # else it was only closed, which leads back to the list
                    break

    async def _show(self, title: str, source: Source, reply: SavedMessage) -> bool:
        """A passage of this chat or of a file. Says whether the user took an offer."""
        chat = self.workspace.current
        assert reply.stats
        at = marks.holder(source, reply.stats, chat.state.branch, bool(chat.session.settings.system))
        file = await in_thread(find_file, source) if source.name else None
        offers = [] if at is None else [Offer("enter", "go to the message", "go")]
        if file and file.is_document and has_opener():
            offers.append(Offer("o", "open the file", "open"))
        elif file and file.is_text:
            offers.append(Offer("o", f"open in your editor{f' at line {file.line}' * bool(file.line)}", "edit"))
        note = str(file.path) if file else source.name and f"There is no file {source.name} here now."
        answer = await SourceDialog(title, note, source.text, [*offers, _COPY]).ask(self.app)
        if answer == "go" and at is not None:
            self.transcript.reveal(at)
        elif answer == "open" and file:
            await in_thread(open_document, file.path)
        elif answer == "edit" and file:
            suspended(self.app, lambda: show_in_editor(file.path, file.line), f"Open {file.path} yourself.")
        elif answer == "copy":
            self.app.copy_to_clipboard(source.text)
        return answer is not None

    async def _show_chat(self, title: str, source: Source) -> bool:
        """A reply keeps no text of another chat, so the message that held the passage stands in for it."""
        store = self.workspace.store
        if (chat := await in_thread(find_chat, store, source.chat_id)) is None:
            await SourceDialog(title, "That chat has been deleted, and the passage with it.", "", []).ask(self.app)
            return False
        message = dict(enumerate(await in_thread(store.messages, chat.id))).get(source.position)
        note = "The passage is from this message:" if message else "That chat no longer has the message."
        offers = [Offer("enter", "go to that chat", "go"), *([_COPY] if message else [])]
        answer = await SourceDialog(title, note, message.content if message else "", offers).ask(self.app)
        if answer == "go":
            await self.chats.open(Hit(chat, message.id if message else None, ""))
        elif answer == "copy" and message:
            self.app.copy_to_clipboard(message.content)
        return answer is not None
