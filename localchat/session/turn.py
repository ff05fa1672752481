"""One turn: a front sends an intent, and shows the events that come back."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct, structs

from localchat.chats.records import SavedMessage, conversation
from localchat.documents.read import Document
from localchat.errors import LocalchatError, StorageError, UsageError
from localchat.messages import Event, LoadOptions, ModelSpec, Notice, Progress, Report, Request
from localchat.session import questions, seeing
from localchat.session.call_events import CallEvent
from localchat.session.recall import passages_for, remaining_indexes
from localchat.session.reply import Replier, StoppedError

if TYPE_CHECKING:
    from localchat.session.tool_calls import ToolRunner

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


class Continue(Struct, frozen=True):
    """Go on with the last reply, which was stopped or ran out of tokens."""


class Accepted(Struct, frozen=True):
    """The question is on the branch, so the front need no longer keep its text."""

    text: str
    index: int  # among the request's messages, as a Context counts them
    warnings: list[str]  # about its attachments


Intent = Send | Retry | Continue
TurnEvent = Event | Accepted | CallEvent
Emit = Callable[[TurnEvent], None]


class Turn(Replier):
    _request: Request  # of the latest step
    _runner: "ToolRunner"  # if the request has tools

    def run(self, intent: Intent, emit: Emit) -> bool:
        """Says whether the reply finished. An error before the reply begins is raised, and leaves the chat as it was.
        A later one is the session's `error`, and the text so far is kept.
        """
        match intent:
            case Send():
                self._send(intent, emit)
            case Retry(at):
                self._retry(at, emit)
            case Continue():
                self._continue(emit)
        return not (self.cancelled or self._session.state.error)

    def _send(self, intent: Send, emit: Emit) -> None:
        session = self._session
        model, options = session.find_model()
        if intent.documents is None:
            question, warnings = questions.with_mentions(intent.text, intent.replaces, model)
        else:
            documents = [seeing.read_for(model, document) for document in intent.documents]
            question, warnings = questions.with_documents(intent.text, documents)
            warnings += questions.unread_mentions(intent.text, question)
        seeing.check_question(model, [question])
        if self.cancelled:
            return
        self._save(
            structs.replace(question, indexes=remaining_indexes(session), tools=session.state.tools), intent, emit
        )
        request = structs.replace(session.request(session.state.branch), schema=intent.schema, stop=intent.stop)
        if intent.schema is not None:  # JSON may well repeat itself, and is of no use unless it is whole
            request = structs.replace(request, stop_loops=False)
        emit(Accepted(intent.text, len(request.messages) - 1, warnings))
        self._answer(model, options, request, emit, intent.rewrite)

    def _retry(self, at: int, emit: Emit) -> None:
        session = self._session
        model, options = session.find_model()
        seeing.check_question(model, session.state.branch[: at + 1])
        if not self.cancelled:
            session.update(branch=session.state.branch[: at + 1])
            self._answer(model, options, session.request(session.state.branch), emit)

    def _continue(self, emit: Emit) -> None:
        session, branch = self._session, self._session.state.branch
        if not (branch and branch[-1].can_continue):
            raise UsageError(
                "There is no reply to continue.", "It must be the last one, and stopped or cut at the token limit."
            )
        model, options = session.find_model()
        seeing.check_question(model, branch)
        if not self.cancelled:
            request, last = session.request(branch), branch[-1]
            messages = (*request.messages[:-1], structs.replace(request.messages[-1], reasoning=last.reasoning))
            self._answer(model, options, structs.replace(request, messages=messages, continue_final_message=True), emit)

    def _save(self, question: SavedMessage, intent: Send, emit: Emit) -> None:
        try:
            self._session.add_question(question, intent.replaces)
        except StorageError as error:
            if intent.must_save:
                raise
            emit(Notice(f"This chat is not saved. {error}"))
            self._session.stop_saving()
            self._session.add_question(question, intent.replaces)

    def _answer(
        self, model: ModelSpec, options: LoadOptions, request: Request, emit: Emit, rewrite: Rewrite | None = None
    ) -> None:
        """Replies and their tool calls in turn, until a reply makes none."""
        session = self._session
        continued = session.state.branch[-1] if request.continue_final_message else None
        reply = self._reply(
            model, options, partial(self._prepare, model, options, request, emit, rewrite), emit, continued
        )
        while reply and reply.tool_calls and self._request.tools:
            step, request = self._run_calls(self._runner, reply), self._request
            if self.cancelled or session.state.error or request.tool_choice == "none":
                return
            before = request.messages[:-1] if request.continue_final_message else request.messages
            self._request = structs.replace(request, messages=before + conversation(step), continue_final_message=False)
            if self._runner.spent:
                emit(Notice(f"The model {self._runner.spent}, so it must now answer without tools."))
                self._request = structs.replace(self._request, tool_choice="none")
            reply = self._reply(model, options, lambda: self._request, emit)
            if reply and not (reply.content.strip() or reply.tool_calls):
                emit(Notice("The model said nothing after its tool calls. Ask again, or use a larger model."))

    def _prepare(
        self, model: ModelSpec, options: LoadOptions, request: Request, emit: Emit, rewrite: Rewrite | None
    ) -> Request:
        """Adds the passages and the tools, which stay the same for the whole turn."""
        session = self._session

        def report(event: Progress | Notice) -> None:
            if self.cancelled:
                raise StoppedError
            self._report(event, emit, model)

        passages = passages_for(session, request, report) if session.state.indexes else ()
        request = rewrite(model, options, request, report) if rewrite else request
        self._request = structs.replace(request, passages=passages)
        if session.state.tools:
            from localchat.session.tool_calls import ToolRunner  # late, so that a plain `ask` starts sooner

            self._runner = ToolRunner(session, model, self._cancelled, emit)
            tools = self._runner.tools
            self._request = structs.replace(self._request, tools=tools, strict_tools=bool(tools))
        return self._request

    def _run_calls(self, runner: "ToolRunner", reply: SavedMessage) -> list[SavedMessage]:
        """The reply and its results. Each is saved as soon as it has come."""
        session, step = self._session, [reply]
        for call in reply.tool_calls:
            step.append(result := runner.answer(call))
            try:
                session.add_result(result)
            except LocalchatError as error:  # the result stays on the branch, to be copied
                session.update(branch=[*session.state.branch, result], error=error)
                break
        return step
