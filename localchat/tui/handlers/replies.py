"""Actions on messages. Each is for the selected or clicked message, or else for the latest that it suits."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from localchat.chats.records import SavedMessage
from localchat.errors import UsageError
from localchat.text import plural
from localchat.threads import in_thread
from localchat.tui.actions import Call
from localchat.tui.render.markdown import code_blocks
from localchat.tui.screens.dialogs import Choice, Picker

if TYPE_CHECKING:
    from localchat.tui.screens.chat import ChatScreen


def _find(screen: "ChatScreen", at: int | None, suits: Callable[[SavedMessage], object], lack: str) -> int:
    """The nearest suitable message, from `at` backwards."""
    messages = _messages(screen)[: None if at is None else at + 1]
    index = next((index for index in reversed(range(len(messages))) if suits(messages[index])), None)
    if index is None:
        raise UsageError(lack)
    return index


def _messages(screen: "ChatScreen") -> list[SavedMessage]:
    conversation = screen.conversation
    return [*conversation.branch, conversation.live] if conversation.live else conversation.branch


def _question(screen: "ChatScreen", call: Call) -> int:
    return _find(screen, call.at, lambda message: message.role == "user", "There is no question yet.")


def _check_idle(screen: "ChatScreen") -> None:
    if screen.conversation.busy:
        raise UsageError(f"Wait for the reply, or stop it with {screen.keys.label('stop')}.")


async def do_stop(screen: "ChatScreen", _call: Call) -> None:
    """It backs out of one thing at a time, the nearest first."""
    if screen.suggestions.chosen:
        screen.suggestions.offer(())
    elif not screen.prompt.has_focus:
        screen.sidebar.search.clear()
        screen.prompt.focus()
    elif screen.conversation.busy:
        screen.conversation.stop()
    elif screen.writer.editing:
        screen.writer.edit(None)
    elif screen.download and screen.download.task:
        screen.download.task.cancel()
        screen.notify("Download stopped. It will go on from here when you choose that model again.")
    else:
        screen.transcript.follow()


async def do_retry(screen: "ChatScreen", call: Call) -> None:
    _check_idle(screen)
    if screen.writer.editing:
        raise UsageError(f"Send the edited question first, or cancel it with {screen.keys.label('stop')}.")
    conversation = screen.conversation
    unanswered = conversation.branch and (conversation.branch[-1].role == "user" or conversation.branch[-1].error)
    if conversation.problem and conversation.engine is None and not unanswered:
        screen.warm_up()  # it was the loading that failed
        return
    at = _find(screen, call.at, lambda message: message.role in ("user", "tool"), "There is nothing to retry yet.")
    screen.transcript.follow()
    await screen.writer.take_turns(conversation, retry_at=at)


async def do_edit(screen: "ChatScreen", call: Call) -> None:
    _check_idle(screen)
    screen.writer.edit(screen.conversation.branch[_question(screen, call)])
    screen.prompt.focus()


async def do_previous(screen: "ChatScreen", call: Call) -> None:
    await _switch(screen, call, -1)


async def do_next(screen: "ChatScreen", call: Call) -> None:
    await _switch(screen, call, 1)


async def _switch(screen: "ChatScreen", call: Call, step: int) -> None:
    _check_idle(screen)
    conversation = screen.conversation
    at = _find(screen, call.at, lambda message: len(message.siblings) > 1, "Retry or edit first, to make a branch.")
    message = conversation.branch[at]
    sibling = message.siblings[(message.siblings.index(message.id) + step) % len(message.siblings)]
    await in_thread(screen.library.store.switch, conversation.id, sibling)
    await conversation.reload()
    screen.transcript.reveal(at)


async def do_copy(screen: "ChatScreen", call: Call) -> None:
    def suits(message: SavedMessage) -> object:
        return message.shown and (call.at is not None or message.role == "assistant")

    screen.app.copy_to_clipboard(_messages(screen)[_find(screen, call.at, suits, "There is no reply to copy.")].shown)


async def do_code(screen: "ChatScreen", call: Call) -> None:
    def has_code(message: SavedMessage) -> object:
        return message.role == "assistant" and code_blocks(message.content)

    blocks = code_blocks(_messages(screen)[_find(screen, call.at, has_code, "There is no code block to copy.")].content)
    numbered = {str(number): block for number, block in enumerate(blocks, 1)}
    number = call.argument or ("1" if len(blocks) == 1 else None)
    if number is None:
        choices = [Choice(key, key, code.strip().partition("\n")[0], label) for key, (label, code) in numbered.items()]
        number = await Picker("Copy a code block", choices).ask(screen.app)
    if number in numbered:
        screen.app.copy_to_clipboard(numbered[number][1])
    elif number:
        raise UsageError(
            f"That reply has {plural(len(blocks), 'code block')}.", f"Give a number from 1 to {len(blocks)}."
        )


async def do_copy_text(screen: "ChatScreen", call: Call) -> None:
    screen.app.copy_to_clipboard(call.argument)


async def do_pin(screen: "ChatScreen", call: Call) -> None:
    _check_idle(screen)
    question = screen.conversation.branch[_question(screen, call)]
    await in_thread(screen.library.store.pin, question.id, not question.pinned)
    await screen.conversation.reload()
    screen.notify("Unpinned." if question.pinned else "Pinned: this turn is never dropped from the model's view.")


async def do_fold(screen: "ChatScreen", call: Call) -> None:
    def folds(message: SavedMessage) -> object:
        return message.reasoning or message.role != "assistant"

    screen.transcript.fold(_find(screen, call.at, folds, "There is nothing to fold."))


async def do_reveal(screen: "ChatScreen", call: Call) -> None:
    screen.transcript.reveal(int(call.argument))
