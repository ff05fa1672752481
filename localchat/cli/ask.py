"""`ask`: one question, one answer."""

import os
import sys
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import click
from msgspec import structs

from localchat import client
from localchat.chats.recorder import ReplyRecorder
from localchat.chats.records import Chat, SavedMessage, conversation
from localchat.chats.store import ChatStore
from localchat.cli.answer import AnswerView
from localchat.cli.first_model import model_to_use
from localchat.cli.options import json_option, load_options, model_option, reply_options, truncation_option
from localchat.cli.terminal import StatusLine, say
from localchat.config import Preset, Settings, load_settings
from localchat.documents.read import Document, compose, read_path, read_paths, read_stream
from localchat.errors import InputError, StorageError, UsageError
from localchat.messages import Done, Event, LoadOptions, ModelSpec, Request
from localchat.models.drafts import options_for
from localchat.models.resolve import remember
from localchat.text import plural, well_formed

_STDIN_HINT = f"Reading stdin until it closes. To skip it, add < {os.devnull}"
_STDIN_HINT_SECONDS = 2.0
_FOR_ONE_ANSWER = ("max_tokens", "seed", "device", "threads")  # these leave the saved chat as it was


@click.command()
@click.argument("prompt", nargs=-1)
@model_option
@click.option("-f", "--file", "files", multiple=True, metavar="FILE", help="Attach a file or folder. Repeatable.")
@click.option("-c", "--continue", "resume", is_flag=True, help="Go on with the latest chat.")
@json_option
@click.option("--schema", metavar="FILE", help="Answer in JSON that matches this JSON Schema.")
@reply_options
@click.option("--top-p", type=float, help="Draw from the likeliest tokens that add up to this share.")
@click.option("--top-k", type=int, metavar="N", help="Draw from this many tokens.")
@click.option("--min-p", type=float, help="Leave out tokens under this share of the likeliest.")
@click.option("--stop", multiple=True, metavar="TEXT", help="End the reply before this text. Repeatable.")
@truncation_option
@click.option("--read-all", is_flag=True, help="Read all of a long input, part by part, instead of cutting it.")
@click.option("--no-save", is_flag=True, help="Keep nothing of this question on disk.")
@load_options
def ask(
    prompt: tuple[str, ...],
    files: tuple[str, ...],
    preset: str | None,
    resume: bool,
    as_json: bool,
    schema: str | None,
    stop: tuple[str, ...],
    read_all: bool,
    no_save: bool,
    **flags: Any,
) -> None:
    """Answer one question. Piped text joins it."""
    with ExitStack() as stack:
        store = stack.enter_context(ChatStore()) if resume else None
        chat = _latest(store) if store else None
        settings = load_settings().updated(**(structs.asdict(chat.settings) if chat else {}))
        settings = settings.with_preset(preset).updated(**flags)
        wanted = structs.replace(settings.request(()), schema=_read_schema(schema), stop=stop)
        typed, documents = well_formed(" ".join(prompt)), _read_inputs(files)
        question = _question(typed, documents)
        model = model_to_use(settings.model)
        options = options_for(model, settings)
        history = store.branch(chat.id) if store and chat else []
        request = structs.replace(wanted, messages=conversation([*history, question], settings.system))
        recorder = None
        if not no_save and (saved := _save(stack, store, chat, _kept(settings, model, chat), question)):
            chat, recorder = saved
            request = structs.replace(request, chat=settings.saved_chat(chat.id, chat.created))
        if read_all:
            request = _after_reading_all(model, options, request, typed, documents)
        done = _show(client.generate(model, options, request), request, recorder, as_json)
    remember(model)
    if done and not as_json:
        _explain(done, request)


def _latest(store: ChatStore) -> Chat:
    if (chat := store.latest()) is None:
        raise UsageError("There is no chat to continue.", "Leave out -c to start one.")
    return chat


def _read_schema(path: str | None) -> dict[str, Any] | None:
    if path is None:
        return None
    import json

    try:
        schema = json.loads(read_path(path).text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.", "Mend that line.") from None
    if not isinstance(schema, dict):
        raise InputError(f"{path} is not a JSON Schema.", 'It should be an object, such as {"type": "string"}.')
    return schema


def _read_inputs(files: tuple[str, ...]) -> list[Document]:
    documents = read_paths(file for file in files if file != "-")
    if "-" in files or not sys.stdin.isatty():
        hint = threading.Timer(_STDIN_HINT_SECONDS, say, [_STDIN_HINT])
        hint.daemon = True
        hint.start()
        try:
            piped = read_stream(sys.stdin.buffer)
        finally:
            hint.cancel()
        documents += [piped] if piped.text.strip() else []
    for note in (note for document in documents for note in document.notes):
        say(note)
    return documents


def _question(typed: str, documents: list[Document]) -> SavedMessage:
    content = compose(documents, typed)
    if not content.strip():
        raise UsageError("There is no question.", 'Try: localchat ask "Why is the sky blue?"')
    if not typed and not any(document.name for document in documents):
        return SavedMessage("user", content)
    names = tuple(document.name or "stdin" for document in documents)
    return SavedMessage("user", content, typed if documents else None, names)


def _kept(settings: Settings, model: ModelSpec, chat: Chat | None) -> Settings:
    before = chat.settings if chat else Preset()
    return structs.replace(settings, model=model.id, **{name: getattr(before, name) for name in _FOR_ONE_ANSWER})


def _save(
    stack: ExitStack, store: ChatStore | None, chat: Chat | None, settings: Settings, question: SavedMessage
) -> tuple[Chat, ReplyRecorder] | None:
    """Save the question. A store that cannot be written costs a notice, not the answer."""
    try:
        store = store or stack.enter_context(ChatStore())
        with store.transaction(write=True):
            chat = chat or store.create()
            store.configure(chat.id, settings)
            saved = store.add(chat.id, chat.leaf, question)
    except StorageError as error:
        say(f"This chat is not saved. {error}")
        return None
    return chat, stack.enter_context(ReplyRecorder(store, chat.id, saved.id))


def _after_reading_all(
    model: ModelSpec, options: LoadOptions, request: Request, typed: str, documents: list[Document]
) -> Request:
    from localchat.jobs.read_all import MapReduce

    with StatusLine() as status:
        reader = MapReduce(model, options, request, status.show)
        return reader.condensed(compose(documents, "") if documents else typed, typed if documents else "")


def _show(events: Iterable[Event], request: Request, recorder: ReplyRecorder | None, as_json: bool) -> Done | None:
    event = None
    with AnswerView(as_json, len(request.messages) - 1) as view:
        for event in events:
            if recorder:
                recorder.feed(event)
            view.show(event)
    return event if isinstance(event, Done) else None


def _explain(done: Done, request: Request) -> None:
    if done.finish_reason == "length" and done.usage.completion_tokens != request.max_tokens:
        say(f"The reply reached the end of the window after {plural(done.usage.completion_tokens, 'token')}.")
    if sys.stderr.isatty() and done.timings.why:
        say(f"({'; '.join(done.timings.why)})")
