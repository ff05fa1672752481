"""One turn: a front sends an intent, and shows the events that come back."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct, structs

from localchat import client
from localchat.chats.recorder import ReplyRecorder
from localchat.chats.records import SavedMessage
from localchat.documents.read import Document
from localchat.errors import LocalchatError, StorageError
from localchat.messages import Done, Event, LoadOptions, ModelSpec, Notice, Progress, Report, Request
from localchat.session import questions
from localchat.session.calls import ServiceCall
from localchat.session.recall import passages_for, recall_hint, remaining_indexes
from localchat.text import plural

# Changes a request before it is sent, and may call the model to do so.
Rewrite = Callable[[ModelSpec, LoadOptions, Request, Report], Request]


class Send(Struct, frozen=True):
    """Add a question to the chat, and answer it."""

    text: str
    documents: Sequence[Document] | None = None  # None attaches the files that the text mentions
    replaces: SavedMessage | None = None  # the question that this is an edit of
    must_save: bool = True  # if not, a store that cannot be written costs a notice, and the answer still comes
    schema: dict[str, Any] | None = None
    stop: tuple[str, ...] = ()
    rewrite: Rewrite | None = None


class Retry(Struct, frozen=True):
    """Answer the message at this index of the branch again, as a new branch."""

    at: int


class Accepted(Struct, frozen=True):
    """The question is on the branch, so the front need no longer keep its text."""

    text: str
    index: int  # among the request's messages, as a Context counts them
    warnings: list[str]  # about its attachments


class _CancelledError(Exception):
    """Stops the work before a reply, which has no stream to close."""


Intent = Send | Retry
TurnEvent = Event | Accepted
Emit = Callable[[TurnEvent], None]


class Turn(ServiceCall):
    def run(self, intent: Intent, emit: Emit) -> bool:
        """Says whether the reply finished. An error before the reply begins is raised, and leaves the chat as it was.
        A later one is the session's `error`, and the text so far is kept.
        """
        if isinstance(intent, Send):
            self._send(intent, emit)
        else:
            self._retry(intent.at, emit)
        return not (self.cancelled or self._session.state.error)

    def _send(self, intent: Send, emit: Emit) -> None:
        session = self._session
        if intent.documents is None:
            question, warnings = questions.with_mentions(intent.text, intent.replaces)
        else:
            question, warnings = questions.with_documents(intent.text, intent.documents)
        model, options = session.find_model()
        if self.cancelled:
            return
        self._save(structs.replace(question, indexes=remaining_indexes(session)), intent, emit)
        request = structs.replace(session.request(session.state.branch), schema=intent.schema, stop=intent.stop)
        if intent.schema is not None:  # JSON may well repeat itself, and is of no use unless it is whole
            request = structs.replace(request, stop_loops=False)
        emit(Accepted(intent.text, len(request.messages) - 1, warnings))
        self._reply(model, options, request, emit, intent.rewrite)

    def _retry(self, at: int, emit: Emit) -> None:
        session = self._session
        model, options = session.find_model()
        if not self.cancelled:
            session.update(branch=session.state.branch[: at + 1])
            self._reply(model, options, session.request(session.state.branch), emit)

    def _save(self, question: SavedMessage, intent: Send, emit: Emit) -> None:
        try:
            self._session.add_question(question, intent.replaces)
        except StorageError as error:
            if intent.must_save:
                raise
            emit(Notice(f"This chat is not saved. {error}"))
            self._session.stop_saving()
            self._session.add_question(question, intent.replaces)

    def _reply(
        self, model: ModelSpec, options: LoadOptions, request: Request, emit: Emit, rewrite: Rewrite | None = None
    ) -> None:
        from localchat.models.resolve import remember  # late, so that the chat app opens sooner

        session, state = self._session, self._session.state
        system_messages, failure = len(request.messages) - len(state.branch), None
        recorder = ReplyRecorder(session.store, state.chat_id, state.branch[-1].id, system_messages)
        session.update(streaming=recorder.reply, error=None)

        def report(event: Progress | Notice) -> None:
            if self.cancelled:
                raise _CancelledError
            self._report(event, emit, model)

        try:
            passages = passages_for(session, request, report) if state.indexes else ()
            request = structs.replace(
                rewrite(model, options, request, report) if rewrite else request, passages=passages
            )
            with self._open(client.generate(model, options, request)) as stream:
                for event in stream:
                    recorder.feed(event)
                    session.update(streaming=recorder.reply)
                    self._report(event, emit, model)
                    if isinstance(event, Done):
                        self._explain(event, request, emit)
            remember(model)
        except _CancelledError:
            pass
        except LocalchatError as error:
            failure = error
        finally:  # also on Ctrl-C, or when `emit` fails
            try:
                session.add_reply(recorder.close(str(failure or "")))
            except LocalchatError as error:  # the reply stays on the branch, to be copied
                session.update(branch=[*state.branch, recorder.reply], streaming=None)
                failure = error
            if failure:
                session.update(error=failure)

    def _explain(self, done: Done, request: Request, emit: Emit) -> None:
        if why := _why_it_ended(done, request):
            emit(Notice(why))
        if request.passages and not done.context.sources:
            emit(Notice("The passages from the index did not fit. Shorten the question, or use a larger window."))
        has_searched = self._session.state.indexes or (done.context.cut and request.truncation == "auto")
        if has_searched and (hint := recall_hint(self._session.settings)):
            emit(hint)


def _why_it_ended(done: Done, request: Request) -> str:
    """Nothing, if the model ended it or it met the user's own limit."""
    tokens = plural(done.usage.completion_tokens, "token")
    if done.looped:
        return (
            f"The model kept repeating itself, so its reply was ended after {tokens}. "
            "Try again with a higher temperature, or with a larger model."
        )
    if done.finish_reason == "length" and done.usage.completion_tokens != request.max_tokens:
        return f"The reply reached the end of the context window after {tokens}."
    return ""
