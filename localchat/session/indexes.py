"""A question's search of its indexes: brings them up to date, has them embedded, and names what it finds."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress

from localchat import client
from localchat.backends.signature import content_signature
from localchat.chats.index import refresh_chats
from localchat.chats.store import ChatNotFoundError, ChatStore
from localchat.errors import LocalchatError
from localchat.index.folders import refresh_folders
from localchat.index.names import CHATS
from localchat.index.search import Embedded, IndexHit, IndexSearch
from localchat.index.store import IndexStore
from localchat.index.updating import Refreshed, skipped_line
from localchat.index.waiting import patience, still_embedding
from localchat.messages import ModelSpec, Notice, Progress, Report, Source, Vectors
from localchat.prompt.ranking import words_suffice
from localchat.text import plural, well_formed
from localchat.threads import start_thread

_NAMED_SKIPS = 5


def search_indexes(
    names: Sequence[str], query: str, model: ModelSpec | None, report: Report, open_chat: str = ""
) -> list[Source]:
    """The best first. `model` is the recall model. `report` may raise, to stop the work."""
    with ExitStack() as stack:
        embedding = model and start_thread(_embed, model, stack.enter_context(client.embed_question(model, query)))
        stores = [stack.enter_context(IndexStore(name, create=name == CHATS)) for name in names]
        chats = stack.enter_context(ChatStore()) if CHATS in names else None
        hidden: list[str] = []
        for store in stores:
            if chats and store.name == CHATS:
                found = refresh_chats(store, chats, report, open_chat)
            else:
                found = refresh_folders(store, report)
            hidden += found.hidden
            for note in _notes(found):
                report(Notice(note, once=True))
        search, embedded = IndexSearch(stores, hidden, query), None
        try:
            if model and embedding and (embedded := embedding.result()):
                for store in stores:
                    _catch_up(store, model, embedded.model_key, not words_suffice(search.words), report)
        except (LocalchatError, OSError) as error:
            report(Notice(f"Recall goes by words alone, as the recall model failed. {error}", once=True))
        return list(filter(None, (_source(found, chats) for found in search.ranked(embedded))))


def embed_index(model: ModelSpec, name: str, seconds: float, report: Report) -> None:
    """Waits only if the work should take less than `seconds`. The service goes on with the rest."""
    with client.embed_index(model, name, seconds) as stream:
        for event in stream:
            if isinstance(event, Progress):
                report(event)


def _embed(model: ModelSpec, stream: client.Stream) -> Embedded | None:
    rows = next((event.rows for event in stream if isinstance(event, Vectors)), None)
    return Embedded(content_signature(model.path), rows[0], rows[1:]) if rows else None


def _catch_up(store: IndexStore, model: ModelSpec, model_key: str, is_needed: bool, report: Report) -> None:
    done, total = store.embedded(model_key)
    if done < total:
        embed_index(model, store.name, patience(is_needed), report)
        if notice := still_embedding(f"The index {store.name}", *store.embedded(model_key), is_needed):
            report(notice)


def _notes(found: Refreshed) -> list[str]:
    named = [skipped_line(name, cause) for name, cause in found.skipped[:_NAMED_SKIPS]]
    more = len(found.skipped) - len(named)
    return [*named, *[f"Skipped {plural(more, 'more file')}."] * bool(more), *found.notes[:_NAMED_SKIPS]]


def _source(found: IndexHit, chats: ChatStore | None) -> Source | None:
    if chats is None or found.index_name != CHATS:
        return Source(well_formed(found.document), found.location, found.text)
    with suppress(ChatNotFoundError):
        chat = chats.get(found.document)
        return Source(chat.title or "Untitled", f"chat {chat.id}", found.text, None, chat.id, int(found.location))
    return None
