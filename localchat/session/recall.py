"""What a turn does for recall: searches the chat's indexes, and says once how to get the recall model."""

from localchat.chats.records import last_question
from localchat.config import Settings, is_first_suggestion
from localchat.index.names import index_names
from localchat.messages import Notice, Report, Request, Source
from localchat.session.session import Session


def remaining_indexes(session: Session) -> tuple[str, ...]:
    """The session's indexes, less those that have been removed."""
    return tuple(name for name in session.state.indexes if name in index_names())


def passages_for(session: Session, request: Request, report: Report) -> tuple[Source, ...]:
    """From the session's indexes, for the request's last question. `report` may raise, to stop the work."""
    from localchat.prompt.question import search_query

    names = remaining_indexes(session)
    for name in session.state.indexes:
        if name not in names:
            report(Notice(f"The index {name} has been removed, so it is no longer searched."))
    session.update(indexes=names)
    if not (names and (query := search_query(last_question(request.messages)))):
        return ()
    from localchat.session.indexes import search_indexes  # numpy is slow to import

    if not (found := search_indexes(names, query, request.recall_model, report, session.state.chat_id)):
        report(Notice(f"Nothing in the index{'es' * (len(names) > 1)} {', '.join(names)} matches the question."))
    return tuple(found)


def recall_hint(settings: Settings) -> Notice | None:
    """How to get the recall model, if it is missing and this user has not been told."""
    from localchat.models.recall import missing_recall

    hint = missing_recall(settings)
    return Notice(hint) if hint and is_first_suggestion("recall") else None
