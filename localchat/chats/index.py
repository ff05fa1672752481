"""Keeps the built-in index `chats` in step with the saved chats."""

from collections.abc import Iterator

from localchat.chats.store import ChatStore
from localchat.index.store import Entry, IndexStore
from localchat.index.updating import Refreshed, save_in_batches, spans_of
from localchat.messages import Progress, Report


def refresh_chats(index: IndexStore, chats: ChatStore, report: Report, open_chat: str = "") -> Refreshed:
    """The open chat is left out: it has a recall of its own. `report` may raise, to stop the work."""
    stored, stamps = index.stamps(), chats.stamps()
    changed = [chat_id for chat_id, stamp in stamps.items() if stored.get(chat_id) != stamp and chat_id != open_chat]
    removed = [chat_id for chat_id in stored if chat_id not in stamps]

    def entries() -> Iterator[Entry]:
        for done, chat_id in enumerate(changed, 1):
            texts = ["" if each.role == "system" else each.content for each in chats.messages(chat_id)]
            passages = [(str(at), text[slice(*span)]) for at, text in enumerate(texts) for span in spans_of(text)]
            yield Entry(chat_id, stamps[chat_id], passages)
            report(Progress("reading saved chats", done, len(changed), "chats"))

    try:
        save_in_batches(index, entries(), ())
    finally:  # a chat may have been deleted while it was being read
        if removed := [*removed, *(set(changed) - chats.stamps().keys() if changed else ())]:
            index.purge(removed)
    return Refreshed(len(changed), len(removed), hidden=[open_chat])
