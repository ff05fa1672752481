"""Takes a message from the prompt to the model: its draft, its files, its turn in the queue."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from textual.content import Content
from textual.timer import Timer

from localchat.chats.records import SavedMessage
from localchat.errors import InputError, LocalchatError, StorageError
from localchat.text import human_size
from localchat.threads import in_thread
from localchat.tui.attachments import question_from, read_mentioned
from localchat.tui.conversation import Conversation
from localchat.tui.mentions import find_mentions
from localchat.tui.render.lines import dotted, one_line

if TYPE_CHECKING:
    from localchat.tui.screens.chat import ChatScreen

_PAUSE_SECONDS = 0.3


class Writer:
    def __init__(self, screen: "ChatScreen") -> None:
        self.editing: SavedMessage | None = None
        self.files = Content()  # what is attached so far, or why it cannot be
        self.attached = ""  # its text, as the message will start
        self._screen, self._store = screen, screen.library.store
        self._set_aside = ""  # the draft, while an old question is edited
        self._mentioned: list[str] = []
        self._pause: Timer | None = None
        self._saving = asyncio.Lock()  # or a slow save could bring back, as a draft, what has been sent

    async def load_draft(self) -> None:
        conversation = self._screen.conversation
        if conversation.draft is None:
            conversation.draft = await in_thread(self._store.draft, conversation.id)
        if conversation.draft and conversation is self._screen.conversation:
            self._screen.prompt.set_text(conversation.draft + self._screen.prompt.text)

    async def save_draft(self, conversation: Conversation | None = None) -> None:
        """All that is unsent in a chat, by default the open one."""
        async with self._saving:
            conversation = conversation or self._screen.conversation
            if conversation.draft is None:
                return
            if conversation is self._screen.conversation:
                conversation.draft = _joined(self._set_aside if self.editing else "", self._screen.prompt.text)
            with suppress(StorageError):  # sending reports it
                unsent = _joined(*conversation.waiting, conversation.draft)
                await in_thread(self._store.save_draft, conversation.id, unsent)

    def typed(self) -> None:
        if self._pause:
            self._pause.stop()
        self._pause = self._screen.set_timer(_PAUSE_SECONDS, lambda: self._screen.spawn(self._paused()))

    async def _paused(self) -> None:
        await self.save_draft()
        text = self._screen.prompt.text
        # One at the very end may be the start of a longer path.
        names = [mention.name for mention in find_mentions(text) if mention.end < len(text)]
        if names == self._mentioned:
            return
        self._mentioned = names
        files, attached = await in_thread(_preview, names)
        if names is self._mentioned:
            self.files, self.attached = files, attached
            self._screen.show()
            if not self._screen.conversation.busy:
                self._screen.warm_up()

    def edit(self, question: SavedMessage | None) -> None:
        """Start to edit an old question, or with None give that up."""
        if not self.editing:
            self._set_aside = self._screen.prompt.text
        self.editing = question
        self._screen.prompt.set_text(question.shown if question else self._set_aside)
        self._screen.show()

    def forget_files(self) -> None:
        self.files, self.attached, self._mentioned = Content(), "", []

    async def send(self, text: str) -> None:
        """A message that is sent during a reply waits for its end."""
        conversation, edited = self._screen.conversation, self.editing
        self.forget_files()
        if edited:
            self.edit(None)
        conversation.waiting.append(text)
        if conversation.busy:
            self._screen.show()
        else:
            await self.take_turns(conversation, edited=edited)

    async def take_turns(
        self, conversation: Conversation, retry_at: int | None = None, edited: SavedMessage | None = None
    ) -> None:
        """Answer the message at `retry_at` again, if given, and then each waiting one."""
        screen = self._screen
        conversation.turns, conversation.stopped = asyncio.current_task(), False
        screen.library.replying.add(conversation)
        screen.show()
        try:
            going = retry_at is None or await conversation.answer(retry_at)
            while going and conversation.waiting:
                going = await self._save_next(conversation, edited)
                going, edited = going and await conversation.answer(len(conversation.branch) - 1), None
        except LocalchatError:
            if edited and conversation is screen.conversation:
                self.edit(edited)
                screen.prompt.set_text("")  # the edited text is given back below
            raise
        finally:
            conversation.turns = None
            screen.library.replying.discard(conversation)
            await self._give_back(conversation)
            screen.show()
        if conversation is screen.conversation and not conversation.problem:
            screen.list_chats()
            if conversation.near_a_cut or self.attached:
                screen.warm_up()

    async def _save_next(self, conversation: Conversation, edited: SavedMessage | None) -> bool:
        await conversation.find_model()
        text = conversation.waiting[0]
        question, notes = await in_thread(question_from, text, edited)
        if conversation.stopped:
            return False
        async with self._saving:
            await conversation.add(question, text, edited)
            del conversation.waiting[0]
        self._screen.spawn(self.save_draft(conversation))  # saving the question cleared it
        for note in notes:
            self._screen.notify(note, severity="warning")
        self._screen.list_chats()
        return True

    async def _give_back(self, conversation: Conversation) -> None:
        """What could not be sent is a draft again."""
        unsent, conversation.waiting = conversation.waiting, []
        if unsent and conversation is self._screen.conversation:
            self._screen.prompt.set_text(_joined(*unsent, self._screen.prompt.text))
        elif unsent:
            conversation.draft = _joined(*unsent, conversation.draft or "")
            await self.save_draft(conversation)


def _joined(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _preview(names: list[str]) -> tuple[Content, str]:
    from localchat.documents.read import compose

    try:
        documents = read_mentioned(names)
        attached = compose(documents, "")
    except InputError as error:
        return one_line(str(error), "$text-error"), ""
    labels = (f"+ {document.name} ({human_size(max(len(document.text), 1000))})" for document in documents)
    return dotted(one_line(label, "$text-secondary") for label in labels), attached
