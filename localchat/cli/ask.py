"""`ask`: one question, one answer."""

import os
import sys
import threading
from contextlib import ExitStack
from functools import partial
from typing import Any

import click

from localchat.chats.records import Chat
from localchat.chats.store import ChatStore
from localchat.cli.answer import AnswerView
from localchat.cli.first_model import model_to_use
from localchat.cli.options import json_option, load_options, model_option, reply_options, together, truncation_option
from localchat.cli.streams import interactive, is_screen
from localchat.cli.terminal import say
from localchat.config import Preset, Settings, load_settings
from localchat.documents.read import Document, compose, read_path, read_paths, read_stream
from localchat.errors import InputError, StorageError, UsageError
from localchat.index.names import chosen
from localchat.session.session import Session
from localchat.session.settings import for_one_turn
from localchat.session.turn import Rewrite, Send, Turn
from localchat.text import well_formed

_STDIN_HINT = f"Reading stdin until it closes. To skip it, add < {os.devnull}"
_STDIN_HINT_SECONDS = 2.0

question_options = together(
    click.option(
        "-f", "--file", "files", multiple=True, metavar="FILE", help="Attach a file, image or folder. Repeatable."
    ),
    click.option(
        "--index", "indexes", multiple=True, metavar="NAME", help="Search this index, or `chats`. Repeatable."
    ),
    click.option(
        "--tools", multiple=True, metavar="NAME", help="Offer the tools of this MCP server, or `files`. Repeatable."
    ),
    click.option(
        "--allow", multiple=True, metavar="PATTERN", help="Run SERVER.TOOL without asking; * is a wildcard. Repeatable."
    ),
    click.option("-c", "--continue", "resume", is_flag=True, help="Continue the latest chat."),
    json_option,
    click.option("-x", "--extract", is_flag=True, help="Print only the first code block."),
    click.option("--apply", is_flag=True, help="If the reply rewrites an attached file, offer to write it."),
    click.option("-v", "--verbose", is_flag=True, help="Also show timings, their causes, and details of the load."),
    click.option("--schema", metavar="FILE", help="Answer in JSON that matches this JSON Schema."),
    reply_options,
    click.option("--top-p", type=float, help="Sample from the top tokens whose probabilities add up to this."),
    click.option("--top-k", type=int, metavar="N", help="Sample from the N likeliest tokens."),
    click.option("--min-p", type=float, help="Skip tokens below this fraction of the top token's probability."),
    click.option("--stop", multiple=True, metavar="TEXT", help="End the reply before this text. Repeatable."),
    truncation_option,
    click.option("--read-all", is_flag=True, help="Process a long input in parts instead of cutting it."),
    click.option("--no-save", is_flag=True, help="Save neither the chat nor its KV cache."),
    load_options,
)


@click.command()
@click.argument("prompt", nargs=-1)
@model_option
@question_options
def ask(prompt: tuple[str, ...], **options: Any) -> None:
    """Answer one question. Text or an image piped to stdin is put before the question.

    \b
    Examples:
      localchat ask "Why is the sky blue?"
      localchat ask -c "And sunsets?"
      localchat ask -f notes.txt "What is due on Friday?"
      localchat ask -f receipt.jpg "What was the total?"
      localchat ask --index notes "When is the boiler due for a service?"
      localchat ask --tools files "Which file here sets the port?"
      localchat ask -x "A shell command that counts PDFs" > count.sh
      git log -3 | localchat ask "Summarize these commits."
    """
    answer(prompt, **options)


def answer(
    prompt: tuple[str, ...],
    files: tuple[str, ...],
    indexes: tuple[str, ...],
    tools: tuple[str, ...],
    allow: tuple[str, ...],
    preset: str | None,
    resume: bool,
    as_json: bool,
    extract: bool,
    apply: bool,
    verbose: bool,
    schema: str | None,
    stop: tuple[str, ...],
    read_all: bool,
    no_save: bool,
    **flags: Any,
) -> None:
    defaults = load_settings()
    given = given_settings(defaults, preset, flags)
    json_schema, searched = _read_schema(schema), chosen(indexes)
    offered = _checked_tools(tools, allow) if tools or allow else ()
    if extract and (as_json or schema):
        raise UsageError("-x prints code, and --json and --schema print JSON.", "Leave one of them out.")
    if apply and not interactive():
        raise UsageError("--apply needs a terminal, to ask before it writes.", "In a script, use -x and a new file.")
    typed, documents = well_formed(" ".join(prompt)), _read_inputs(files)
    if not (typed.strip() or documents):
        raise UsageError("No question was given.", 'Try: localchat ask "Why is the sky blue?"')
    rewrite = _read_all(typed, documents) if read_all else None
    with ExitStack() as stack:
        # Only now that stdin has closed: in a pipeline, the `ask` before this one has then saved its turn.
        store = _open_store(stack, required=resume) if resume or not no_save else None
        chat = _latest(store) if store and resume else None
        saved, overrides = for_one_turn(defaults, chat.settings if chat else Preset(), given)
        session = Session(store, defaults, saved, chat, overrides, partial(model_to_use, verbose=verbose))
        if indexes:
            session.use_indexes(searched)
        if tools:
            session.use_tools(offered)
        if allow and not session.state.tools:
            raise UsageError("--allow names tools, but none is offered.", "Add --tools NAME.")
        session.allow = allow
        if session.state.tools:
            stack.enter_context(session.toolbox).close_on("SIGTERM", "SIGHUP")
        if no_save:
            session.stop_saving()
        view = stack.enter_context(AnswerView(as_json, verbose, prints_text=not (as_json or extract)))
        intent = Send(typed, documents, must_save=False, schema=json_schema, stop=stop, rewrite=rewrite)
        Turn(session).run(intent, view.show)
        view.finish()
    if session.state.error:
        raise session.state.error
    branch = session.state.branch
    if extract or apply or (is_screen(sys.stdout) and not as_json and any(message.files for message in branch)):
        from localchat.cli import rewrites

        if extract:
            rewrites.print_code(branch[-1], has_stops=bool(stop))
        if apply:
            rewrites.apply_rewrites(branch)
        elif not extract:
            rewrites.show_rewrites(branch)


def given_settings(defaults: Settings, preset: str | None, flags: dict[str, Any]) -> Settings:
    """What the command line sets, and nothing else."""
    return Settings(presets=defaults.presets).with_preset(preset).updated(**flags)


def _checked_tools(tools: tuple[str, ...], allow: tuple[str, ...]) -> tuple[str, ...]:
    """The servers' names, as they are stored."""
    from localchat.tools import config

    for pattern in allow:
        if not ("." in pattern or "*" in pattern):
            raise UsageError(
                f"--allow takes SERVER.TOOL, not {pattern!r}.",
                "Give one such as files.read_file, or 'files.*' for all.",
            )
    return config.chosen(tools)


def _open_store(stack: ExitStack, required: bool) -> ChatStore | None:
    try:
        return stack.enter_context(ChatStore())
    except StorageError as error:
        if required:
            raise
        say(f"This chat is not saved. {error}")
        return None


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
        raise InputError(f"{path} is not valid JSON: {error}.", "Fix the file and try again.") from None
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
            piped = read_stream(sys.stdin.buffer, images=True)
        finally:
            hint.cancel()
        documents += [piped] if piped.text.strip() or piped.images or piped.scan else []
    return documents


def _read_all(typed: str, documents: list[Document]) -> Rewrite:
    from localchat.jobs.read_all import MapReduce

    text, question = (compose(documents, ""), typed) if documents else (typed, "")
    return lambda *call: MapReduce(*call).condensed(text, question)
