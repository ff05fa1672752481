"""Actions on whole chats."""

import re
from typing import TYPE_CHECKING

from localchat.chats.export import as_json, as_markdown, write_new
from localchat.chats.records import Chat, Hit
from localchat.errors import UsageError
from localchat.threads import in_thread
from localchat.tui.actions import Call
from localchat.tui.mentions import expanded, typed_path
from localchat.tui.screens.dialogs import Confirm, LineDialog

if TYPE_CHECKING:
    from localchat.tui.screens.chat import ChatScreen

_NAME_CHARS = 40


def _chat(screen: "ChatScreen") -> Chat:
    """The one highlighted in the list, while the user is there, or else the open one."""
    hit = screen.sidebar.highlighted if screen.sidebar.has_focus_within else None
    if chat := hit.chat if hit else screen.conversation.chat:
        return chat
    raise UsageError("This chat has no messages yet, so it is not saved.")


async def open_hit(screen: "ChatScreen", hit: Hit) -> None:
    """Open a chat, at the message that a search found."""
    if hit.chat.id != screen.conversation.id:
        await screen.open(await in_thread(screen.library.open, hit.chat.id))
    screen.prompt.focus()
    conversation = screen.conversation
    if hit.message_id is None or conversation.busy:
        return
    if all(message.id != hit.message_id for message in conversation.branch):
        await in_thread(screen.library.store.switch, conversation.id, hit.message_id)
        await conversation.reload()
    for index, message in enumerate(conversation.branch):
        if message.id == hit.message_id:
            screen.transcript.reveal(index)


async def do_new(screen: "ChatScreen", _call: Call) -> None:
    await screen.open(screen.library.new())


async def do_chats(screen: "ChatScreen", _call: Call) -> None:
    """Go to the list, or from there hide it."""
    screen.sidebar_wanted = not screen.sidebar.has_focus_within
    screen.show_sidebar(screen.sidebar_wanted)
    (screen.sidebar.rows if screen.sidebar_wanted else screen.prompt).focus()


async def do_search(screen: "ChatScreen", call: Call) -> None:
    screen.show_sidebar(True)
    screen.sidebar.search.clear()
    screen.sidebar.search.insert_text_at_cursor(call.argument)
    screen.sidebar.search.focus()


async def do_rename(screen: "ChatScreen", call: Call) -> None:
    chat = _chat(screen)
    if title := call.argument or await LineDialog("Rename", chat.title).ask(screen.app):
        await in_thread(screen.library.store.rename, chat.id, title)
        if chat.id == screen.conversation.id:
            screen.conversation.chat = await in_thread(screen.library.store.get, chat.id)
        screen.show()
        screen.list_chats()


async def do_delete(screen: "ChatScreen", _call: Call) -> None:
    chat = _chat(screen)
    if any(conversation.id == chat.id for conversation in screen.library.replying):
        raise UsageError("That chat is still replying.", "Stop the reply first.")
    if await Confirm("Delete", f"Delete “{chat.title or 'Untitled'}” for good?").ask(screen.app):
        if chat.id == screen.conversation.id:
            await screen.open(screen.library.new())
        await in_thread(screen.library.store.delete, chat.id)
        screen.prompt.set_history(await in_thread(screen.library.store.prompts))
        screen.list_chats()


async def do_export(screen: "ChatScreen", call: Call) -> None:
    chat, store = _chat(screen), screen.library.store
    suggested = re.sub(r"\W+", "-", chat.title.lower())[:_NAME_CHARS].strip("-") or chat.id
    if name := call.argument or await LineDialog("Export to a .md or .json file", f"{suggested}.md").ask(screen.app):
        path = expanded(await in_thread(typed_path, name))
        is_json = path.suffix.lower() == ".json"
        await in_thread(lambda: write_new(path, as_json(store, [chat]) if is_json else as_markdown(store, chat)))
        screen.notify(f"Wrote {path.absolute()}.")
