"""Commands on messages. Each applies to the selected or clicked message, or to the latest one that it can apply to."""

from collections.abc import Callable
from dataclasses import dataclass

from textual.app import App

from localchat.chats.records import SavedMessage
from localchat.errors import UsageError
from localchat.session.turn import Continue, Retry
from localchat.text import plural
from localchat.threads import in_thread
from localchat.tui.actions import Keys, Perform
from localchat.tui.composer import Composer
from localchat.tui.open_chat import OpenChat
from localchat.tui.render.markdown import code_blocks
from localchat.tui.screens.dialogs import Choice, Picker
from localchat.tui.widgets.transcript import Transcript
from localchat.tui.workspace import Workspace

Matches = Callable[[SavedMessage], object]


def find_message(
    messages: list[SavedMessage], command: Perform, matches: Matches, if_none: str
) -> tuple[int, SavedMessage]:
    """The nearest message that matches, from the command's own backwards."""
    messages = messages[: None if command.at is None else command.at + 1]
    for index in reversed(range(len(messages))):
        if matches(messages[index]):
            return index, messages[index]
    raise UsageError(if_none, "Send a message first." if command.at is None else "Select a later message.")


def _retry_point(branch: list[SavedMessage], at: int) -> int:
    """Results are used again, as their calls may have had effects. A step in which nothing ran is made again."""
    while at + 1 < len(branch) and branch[at].role == branch[at + 1].role == "tool":
        at += 1
    for index in reversed(range(1, at + 1)):
        message = branch[index]
        if message.role == "assistant" and branch[index - 1].role != "assistant":
            at = index - 1
        elif not (message.run and message.run.status == "denied"):
            break
    return at


@dataclass
class MessageCommands:
    app: App[None]
    keys: Keys
    workspace: Workspace
    composer: Composer
    transcript: Transcript

    def _find(self, command: Perform, matches: Matches, if_none: str) -> tuple[int, SavedMessage]:
        return find_message(self.workspace.current.state.messages, command, matches, if_none)

    def _question(self, command: Perform) -> SavedMessage:
        return self._find(command, lambda message: message.role == "user", "There is no question yet.")[1]

    def _idle_chat(self) -> OpenChat:
        if self.workspace.current.busy:
            raise UsageError("A reply is running.", f"Wait for it, or stop it with {self.keys.label('stop')}.")
        return self.workspace.current

    async def do_retry(self, command: Perform) -> None:
        chat = self._idle_chat()
        if self.composer.editing:
            raise UsageError(
                "A question is being edited.", f"Send it first, or cancel the edit with {self.keys.label('stop')}."
            )
        state = chat.state
        unanswered = state.branch and (state.branch[-1].role == "user" or state.branch[-1].error)
        if state.error and state.engine is None and not unanswered:
            self.workspace.warm_up()  # it was the loading that failed
            return
        at, _ = self._find(command, lambda message: message.role in ("user", "tool"), "There is nothing to retry yet.")
        self.transcript.follow()
        await self.composer.run(chat, Retry(_retry_point(state.branch, at)))

    async def do_continue(self, _command: Perform) -> None:
        chat = self._idle_chat()
        self.transcript.follow()
        await self.composer.run(chat, Continue())

    async def do_edit(self, command: Perform) -> None:
        self._idle_chat()
        self.composer.edit(self._question(command))

    async def do_previous(self, command: Perform) -> None:
        await self._switch_branch(command, -1)

    async def do_next(self, command: Perform) -> None:
        await self._switch_branch(command, 1)

    async def _switch_branch(self, command: Perform, step: int) -> None:
        chat = self._idle_chat()
        at, message = self._find(command, lambda one: len(one.siblings) > 1, "Retry or edit first, to make a branch.")
        sibling = message.siblings[(message.siblings.index(message.id) + step) % len(message.siblings)]
        await in_thread(chat.session.switch_branch, sibling)
        self.workspace.changed()
        self.transcript.reveal(at)

    async def do_copy(self, command: Perform) -> None:
        def matches(message: SavedMessage) -> object:
            return message.shown and (command.at is not None or message.role == "assistant")

        self.app.copy_to_clipboard(self._find(command, matches, "There is no reply to copy.")[1].shown)

    async def do_code(self, command: Perform) -> None:
        def has_code(message: SavedMessage) -> object:
            return message.role == "assistant" and code_blocks(message.content)

        blocks = code_blocks(self._find(command, has_code, "There is no code block to copy.")[1].content)
        numbered = {str(number): block for number, block in enumerate(blocks, 1)}
        number = command.argument or ("1" if len(blocks) == 1 else None)
        if number is None:
            choices = [Choice(n, n, code.strip().partition("\n")[0], label) for n, (label, code) in numbered.items()]
            number = await Picker("Copy a code block", choices).ask(self.app)
        if number in numbered:
            self.app.copy_to_clipboard(numbered[number][1])
        elif number:
            raise UsageError(
                f"That reply has {plural(len(blocks), 'code block')}.", f"Give a number from 1 to {len(blocks)}."
            )

    async def do_copy_text(self, command: Perform) -> None:
        self.app.copy_to_clipboard(command.argument)

    async def do_pin(self, command: Perform) -> None:
        chat, question = self._idle_chat(), self._question(command)
        await in_thread(chat.session.pin, question, not question.pinned)
        self.workspace.changed()
        self.app.notify("Unpinned." if question.pinned else "Pinned: this turn always stays in the context window.")

    async def do_fold(self, command: Perform) -> None:
        def folds(message: SavedMessage) -> object:
            return message.reasoning or message.tool_calls or message.role != "assistant"

        self.transcript.fold(self._find(command, folds, "There is nothing to fold.")[0])

    async def do_reveal(self, command: Perform) -> None:
        self.transcript.reveal(int(command.argument))
