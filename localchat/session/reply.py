"""One reply of the model: streams it into the session, and saves it however it ends."""

from collections.abc import Callable, Generator
from contextlib import closing

from localchat import client
from localchat.chats.recorder import ReplyRecorder
from localchat.chats.records import SavedMessage, last_question
from localchat.errors import InputError, LocalchatError
from localchat.messages import Context, Done, Event, LoadOptions, ModelSpec, Notice, Progress, Ready, Request
from localchat.session import seeing
from localchat.session.calls import ServiceCall
from localchat.session.recall import recall_hint
from localchat.text import plural


class StoppedError(Exception):
    """Stops the work before a reply, which has no stream to close."""


class Replier(ServiceCall):
    def _reply(
        self,
        model: ModelSpec,
        options: LoadOptions,
        prepare: Callable[[], Request],
        emit: Callable[[Event], None],
        continued: SavedMessage | None = None,
    ) -> SavedMessage | None:
        """The reply, if it finished. `prepare` runs while the front already shows it as waiting."""
        from localchat.models.resolve import remember  # late, so that the chat app opens sooner

        session, state, failure = self._session, self._session.state, None
        before = state.branch[:-1] if continued else state.branch
        parent = continued.parent if continued else before[-1].id
        recorder = ReplyRecorder(session.store, state.chat_id, parent, int(bool(session.settings.system)), continued)
        session.update(branch=before, streaming=recorder.reply, error=None)
        try:
            request = prepare()
            recorder.from_notes = last_question(request.messages) != last_question(before)
            with closing(self._generate(model, options, request)) as events:
                for event in events:
                    recorder.feed(event)
                    session.update(streaming=recorder.reply)
                    self._report(event, emit, model)
                    if isinstance(event, Done):
                        self._explain(event, request, emit)
            remember(model)
        except StoppedError:
            pass
        except LocalchatError as error:
            failure = error
        finally:  # also on Ctrl-C, or when `emit` fails
            try:
                session.add_reply(recorder.close(str(failure or "")))
            except LocalchatError as error:  # the reply stays on the branch, to be copied
                session.update(branch=[*before, recorder.reply], streaming=None)
                failure = error
            if failure:
                session.update(error=failure)
        return recorder.reply if recorder.reply.status == "done" and not failure else None

    def _generate(self, model: ModelSpec, options: LoadOptions, request: Request) -> Generator[Event, None, None]:
        """A remote that turns down the chat's images is asked again with fewer, or the chat would be stuck."""
        request, notice = seeing.with_image_data(self._session, model, request)
        yield from filter(None, [notice])
        total, notice, has_begun = len(request.images), None, False
        while True:
            try:
                with self._open(client.generate(model, options, request)) as stream:
                    for event in stream:
                        if not has_begun and not isinstance(event, Progress | Notice | Ready | Context):
                            has_begun = True
                            yield from filter(None, [notice])  # only now is it known how many the server took
                        yield event
                return
            except InputError as error:
                if has_begun or model.backend != "remote" or not (fewer := seeing.with_fewer_images(request)):
                    raise
                left_out = plural(total - len(fewer.images), "image")
                request, notice = fewer, Notice(f"Left out {left_out} of this chat. {error.cause}", once=True)

    def _explain(self, done: Done, request: Request, emit: Callable[[Event], None]) -> None:
        if done.finish_reason == "tool_calls":  # the answer is still to come
            return
        if why := _why_it_ended(done, request):
            emit(Notice(why))
        if request.passages and not done.context.sources:
            emit(Notice("The passages from the index did not fit. Shorten the question, or use a larger window."))
        has_searched = self._session.state.indexes or (done.context.lost_text and request.truncation == "auto")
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
