"""A session's calls to the service."""

import threading
from collections.abc import Callable
from contextlib import suppress

from msgspec import structs

from localchat import client
from localchat.chats.records import SavedMessage
from localchat.errors import LocalchatError
from localchat.messages import Context, Done, Event, ModelSpec, Notice, Ready
from localchat.session.seeing import with_image_data
from localchat.session.session import Session


class ServiceCall:
    """Work that blocks one thread, and that any other may cancel, also before it has begun."""

    def __init__(self, session: Session) -> None:
        self._cancelled = threading.Event()
        self._session = session
        self._stream: client.Stream | None = None

    @property
    def cancelled(self) -> bool:
        return self._cancelled.is_set()

    def cancel(self) -> None:
        self._cancelled.set()
        if self._stream:
            self._stream.close()

    def _open(self, stream: client.Stream) -> client.Stream:
        self._stream = stream
        if self.cancelled:
            stream.close()
        return stream

    def _report(self, event: Event, emit: Callable[[Event], None], model: ModelSpec) -> None:
        """Pass an event on, unless it is a notice that was shown before."""
        match event:
            case Notice() if not self._session.is_news(event):
                return
            case Ready(engine, window) | Done(engine=engine, context=Context(window)):
                if model is self._session.state.model:  # else the user has chosen another meanwhile
                    self._session.update(engine=engine, window=window)
        emit(event)


class WarmUp(ServiceCall):
    """Loads the model, and prefills the chat and the `attached` text that the next message will start with."""

    _prefills = True

    def skip_prefill(self) -> None:
        """For when the next message has come. The load goes on, as that message needs it."""
        self._prefills = False
        if self._session.state.engine:
            self.cancel()

    def run(self, attached: str, emit: Callable[[Event], None]) -> None:
        session = self._session
        try:
            model, options = session.find_model()
            if session.state.engine is None:
                session.update(error=None)
                self._follow(client.load(model, options), emit, model)
        except LocalchatError as error:
            if not self.cancelled:
                session.update(error=error)
            return
        messages = [*session.state.branch, *([SavedMessage("user", attached)] if attached else [])]
        tools = tuple(each.tool for each in session.toolbox.offered(session.state.tools))
        # Nothing goes to another machine before the user sends it, and no tool server starts.
        is_known = model.backend != "remote" and session.toolbox.has_open(session.state.tools)
        if (messages or tools) and is_known and self._prefills and not self.cancelled:
            request = structs.replace(session.request(messages), prefill_only=True, tools=tools)
            with suppress(LocalchatError):  # the question itself will meet it, if it lasts
                request, _ = with_image_data(session, model, request)
                self._follow(client.generate(model, options, request), emit, model)

    def _follow(self, stream: client.Stream, emit: Callable[[Event], None], model: ModelSpec) -> None:
        with self._open(stream):
            for event in stream:
                self._report(event, emit, model)
