"""`localchat chats`: list, search, show, export, import and remove saved chats."""

from pathlib import Path
from typing import Any

import click

from localchat.chats.export import as_export, as_markdown, local_time, write_new
from localchat.chats.export import as_json as export_json
from localchat.chats.records import Chat
from localchat.chats.store import ChatNotFoundError, ChatStore
from localchat.cli.options import json_option
from localchat.cli.streams import interactive
from localchat.cli.terminal import StatusLine, print_json, print_table, say
from localchat.messages import Progress
from localchat.text import plural, printable, short_name

_LIMIT = click.IntRange(1, 2**31)


@click.group()
def chats() -> None:
    """List, search, export, import and delete saved chats.

    Wherever a command takes a chat's ID, the start of the ID is enough.
    """


@chats.command("list")
@click.option("-n", "--limit", type=_LIMIT, metavar="N", help="List only the latest N chats.")
@json_option
def list_chats(limit: int | None, as_json: bool) -> None:
    """List chats, the most recently used first."""
    with ChatStore() as store:
        found = store.chats(limit)
    if as_json:
        print_json([_summary(chat) for chat in found])
    elif found:
        rows = [(chat.id, local_time(chat.updated), _model_name(chat), chat.title) for chat in found]
        print_table([("ID", "USED", "MODEL", "TITLE"), *rows])
    else:
        say("No chats yet. `localchat` or `localchat ask` starts one.")


@chats.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, required=True)
@click.option("--limit", type=_LIMIT, default=50, show_default=True, metavar="N", help="Show at most N chats.")
@json_option
def search(words: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Search the titles and messages of all chats.

    A chat matches if its title, or one message, has all of WORDS. Case and accents are ignored, and each word matches
    the start of a word. Double quotes match a phrase.

    \b
    Examples:
      localchat chats search python list
      localchat chats search '"list comprehension"'
    """
    with ChatStore() as store:
        hits = store.search(" ".join(words), limit)
    if as_json:
        print_json([_summary(hit.chat) | {"message_id": hit.message_id, "snippet": hit.snippet} for hit in hits])
        return
    for hit in hits:
        print(printable(f"{hit.chat.id}  {local_time(hit.chat.updated)}  {hit.chat.title}"))
        if hit.snippet != hit.chat.title:
            print(printable(f"    {hit.snippet}"))
    if not hits:
        say("No chat matches.")


@chats.command()
@click.argument("chat_id", metavar="[ID]", required=False)
@json_option
def show(chat_id: str | None, as_json: bool) -> None:
    """Print a chat as Markdown.

    With no ID, it prints the latest chat. Only the current branch is shown, and attached files and images
    are only named.
    """
    with ChatStore() as store:
        chat = _latest_chat(store) if chat_id is None else store.get(chat_id)
        if as_json:
            print_json(_summary(chat) | {"settings": chat.settings, "messages": store.branch(chat.id)})
        else:
            print(printable(as_markdown(store, chat, attachments=False)), end="")


@chats.command()
@click.argument("chat_ids", metavar="[ID]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Export every chat.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["markdown", "md", "json"]),
    help="The default is JSON if the file's name ends in .json, and Markdown otherwise.",
)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this new file.")
@json_option
def export(chat_ids: tuple[str, ...], everything: bool, kind: str | None, output: Path | None, as_json: bool) -> None:
    """Export chats as Markdown or JSON.

    With no ID, it exports the latest chat. Markdown has the current branch, and names its images. JSON has every
    branch and image, and can be imported.

    \b
    Examples:
      localchat chats export 3f9a -o chat.md
      localchat chats export --all -o backup.json
    """
    as_json = as_json or kind == "json" or (not kind and output is not None and output.suffix.lower() == ".json")
    with ChatStore() as store:
        chosen = store.chats() if everything else [store.get(chat_id) for chat_id in chat_ids] or [_latest_chat(store)]
        if as_json and output is None:
            print_json(as_export(store, chosen))
            return
        text = export_json(store, chosen) if as_json else "\n".join(as_markdown(store, chat) for chat in chosen)
    if output is None:
        print(printable(text), end="")
        return
    write_new(output, text)
    say(f"Wrote {plural(len(chosen), 'chat')} to {output}.")


@chats.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(allow_dash=True, readable=False))
@json_option
def import_chats(files: tuple[str, ...], as_json: bool) -> None:
    """Import chats, and print their IDs.

    FILE is an export from ChatGPT, Claude, Open WebUI or localchat: the JSON, the zip or the unpacked folder. It may
    also be a JSON list of OpenAI messages. Give - to read stdin. What an export has brought in before is skipped.

    \b
    Examples:
      localchat chats import ~/Downloads/chatgpt-export.zip
      localchat chats import backup.json
    """
    from localchat.chats.importing.parsing import read_export
    from localchat.chats.importing.report import ImportReport
    from localchat.chats.importing.saving import save_chats, summary

    report = ImportReport()
    with StatusLine(verbose=False) as status:
        status.show(Progress("reading"))
        parsed = [chat for name in files for chat in read_export(name, report)]
        with ChatStore() as store:
            saved = save_chats(store, parsed, lambda done: status.show(Progress("saving chats", done, len(parsed))))
    if as_json:
        print_json([_summary(chat) | {"new": new, "added_messages": added} for chat, new, added in saved])
    else:
        print_table([(imported.chat.id,) for imported in saved])
    say("\n".join([summary(saved), *report.notices()]))


@chats.command("rm")
@click.argument("chat_ids", metavar="ID...", nargs=-1, required=True)
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
def remove(chat_ids: tuple[str, ...], yes: bool) -> None:
    """Delete chats permanently.

    Their KV caches on disk are deleted too. In a terminal, it asks first.
    """
    with ChatStore() as store:
        titles = {chat.id: chat.title for chat in map(store.get, chat_ids)}
        if interactive() and not yes:
            say("\n".join(f"{chat_id}  {title}" for chat_id, title in titles.items()))
            if not click.confirm(f"Delete {plural(len(titles), 'chat')}?", err=True):
                return
        store.delete(*titles)
    say(f"Deleted {plural(len(titles), 'chat')}.")


def _latest_chat(store: ChatStore) -> Chat:
    if chat := store.latest():
        return chat
    raise ChatNotFoundError("There are no chats yet.", "`localchat` or `localchat ask` starts one.")


def _summary(chat: Chat) -> dict[str, Any]:
    fields = {name: getattr(chat, name) for name in ("id", "title", "created", "updated")}
    return fields | {"model": chat.settings.model}


def _model_name(chat: Chat) -> str:
    return short_name(chat.settings.model or "")
