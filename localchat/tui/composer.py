"""Takes a message from the prompt to its chat: the draft, its files, an edit, and the queue."""

import asyncio
from contextlib import suppress
from itertools import takewhile

from textual.content import Content
from textual.timer import Timer

from localchat.chats.records import SavedMessage, image_label
from localchat.documents.read import Document, compose
from localchat.errors import InputError, LocalchatError, StorageError
from localchat.session.mentions import find_mentions
from localchat.session.questions import read_mentioned
from localchat.session.turn import Intent, Send
from localchat.text import human_size
from localchat.threads import in_thread
from localchat.tui.clipboard import PastedFiles
from localchat.tui.open_chat import OpenChat, paragraphs
from localchat.tui.render.lines import dotted, one_line, plain
from localchat.tui.tasks import Tasks
from localchat.tui.widgets.prompt import PromptInput
from localchat.tui.workspace import Workspace

_PAUSE_SECONDS = 0.3
_QUIT_SECONDS = 2.0


class Composer:
    def __init__(self, prompt: PromptInput, workspace: Workspace, tasks: Tasks) -> None:
        self.editing: SavedMessage | None = None
        self._prompt, self._workspace, self._tasks = prompt, workspace, tasks
        self.pasted = PastedFiles(workspace.store)
        self._files = Content()  # what is attached so far, or why it cannot be
        self._mentioned: list[str] = []
        self._draft_before_edit = ""
        self._pause: Timer | None = None

    @property
    def title(self) -> Content:
        return dotted([plain("Editing, as a new branch" * bool(self.editing), "$text-accent"), self._files])

    async def switch_to(self, chat: OpenChat) -> None:
        """Put another chat on the screen. Each keeps its draft."""
        if self.editing:
            self.edit(None)
        await self._save_draft(self._workspace.current)
        self._forget_files()
        self._workspace.current = chat
        self._prompt.set_text("")
        self._prompt.focus()
        self._workspace.changed()
        self._workspace.warm_up()
        await self.load_draft()

    async def load_draft(self) -> None:
        chat = self._workspace.current
        if (draft := await chat.load_draft()) and chat is self._workspace.current:
            self._prompt.set_text(draft + self._prompt.text)

    async def _save_draft(self, chat: OpenChat) -> None:
        if chat is self._workspace.current and chat.draft is not None:
            chat.draft = paragraphs(self._draft_before_edit if self.editing else "", self._prompt.text)
        await chat.save_draft()

    def text_changed(self) -> None:
        if self._pause:
            self._pause.stop()
        self._pause = self._prompt.set_timer(_PAUSE_SECONDS, lambda: self._tasks.spawn(self._typing_paused()))

    async def _typing_paused(self) -> None:
        await self._save_draft(self._workspace.current)
        text = self._prompt.text
        # One at the very end may be the start of a longer path.
        names = [mention.name for mention in find_mentions(text) if mention.end < len(text)]
        if names == self._mentioned:
            return
        self._mentioned = names
        self.pasted.restore(text)
        files, attached = await in_thread(_preview, names)
        if names is self._mentioned:
            self._files, self._workspace.current.attached = files, attached
            self._workspace.changed()
            if not self._workspace.current.busy:
                self._workspace.warm_up()

    def _forget_files(self) -> None:
        self._files, self._workspace.current.attached, self._mentioned = Content(), "", []

    def edit(self, question: SavedMessage | None) -> None:
        """Start to edit an old question, or with None give that up."""
        if not self.editing:
            self._draft_before_edit = self._prompt.text
        self.editing = question
        self._prompt.set_text(question.shown if question else self._draft_before_edit)
        self._prompt.focus()
        self._workspace.changed()

    async def send(self, text: str) -> None:
        """A message that is sent during a reply waits for its end."""
        chat, edited = self._workspace.current, self.editing
        self._forget_files()
        self.pasted.restore(text)
        if edited:
            self.edit(None)
        chat.queued.append(text)
        self._workspace.changed()
        if not chat.busy:
            await self.run(chat, Send(text, replaces=edited))

    async def run(self, chat: OpenChat, intent: Intent) -> None:
        workspace = self._workspace
        workspace.replying.add(chat)
        try:
            await chat.run(intent)
        except LocalchatError:
            if isinstance(intent, Send) and intent.replaces in chat.state.branch and chat is workspace.current:
                self.edit(intent.replaces)
                self._prompt.set_text("")  # the edited text is given back below
            raise
        finally:
            workspace.replying.discard(chat)
            await self._return_queued(chat)
            workspace.changed()
        workspace.follow_embedding(chat)
        # A prefill would spell a cut reply as a past one, and /continue would then process it again.
        is_over = not (chat.state.error or any(last.can_continue for last in chat.state.branch[-1:]))
        if chat is workspace.current and is_over and (chat.state.near_a_cut or chat.attached):
            workspace.warm_up()

    async def sent(self, chat: OpenChat, text: str) -> None:
        """What the chat has saved is history, and no longer a draft."""
        await self._save_draft(chat)
        with suppress(StorageError):  # saving the reply reports it
            await in_thread(self._workspace.store.remember_prompt, text, chat.state.chat_id)
        await self.remove_pasted()

    async def remove_pasted(self) -> None:
        """The files of clipboard images that have been sent, or are in no draft any more."""

        def unsent() -> list[str]:
            chats = {self._workspace.current, *self._workspace.replying}
            queued = [text for chat in chats for text in chat.queued]
            return [self._prompt.text, self._draft_before_edit if self.editing else "", *queued]

        await self.pasted.remove_unused(unsent)

    async def _return_queued(self, chat: OpenChat) -> None:
        """What could not be sent is a draft again."""
        unsent, chat.queued = chat.queued, []
        if unsent and chat is self._workspace.current:
            self._prompt.set_text(paragraphs(*unsent, self._prompt.text))
        elif unsent:
            chat.draft = paragraphs(*unsent, chat.draft or "")
            await chat.save_draft()

    async def save_all(self) -> None:
        """Before quitting: the replies so far, and the draft."""
        replying = list(self._workspace.replying)
        for chat in replying:
            chat.stop()
        if turns := [chat.task for chat in replying if chat.task]:
            await asyncio.wait(turns, timeout=_QUIT_SECONDS)
        await self._save_draft(self._workspace.current)
        await self.remove_pasted()


def _preview(names: list[str]) -> tuple[Content, str]:
    try:
        documents = read_mentioned(names)
        compose(documents, "")  # which refuses too much text
    except InputError as error:
        return one_line(str(error), "$text-error"), ""
    attached = compose(list(takewhile(lambda document: not document.images, documents)), "")
    return dotted(one_line(f"+ {_label(document)}", "$text-secondary") for document in documents), attached


def _label(document: Document) -> str:
    if document.images and not document.text:
        return image_label(document.images[0], short=True)
    return f"{document.name} ({human_size(max(len(document.text), 1000))})"
