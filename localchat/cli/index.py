"""`localchat index`: add, list, search and remove indexes."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from localchat.cli.options import json_option
from localchat.cli.sources import label, short_path
from localchat.cli.terminal import StatusLine, print_json, print_table, say
from localchat.config import load_settings
from localchat.errors import StorageError, UsageError
from localchat.index.names import CHATS, existing, for_adding, index_names, index_path
from localchat.messages import ModelSpec
from localchat.text import human_size, plural, printable, well_formed

if TYPE_CHECKING:  # they import numpy, which `localchat --help` does without
    from localchat.index.updating import Refreshed

_WAIT_SECONDS, _FOREVER = 30.0, 1e9  # for the recall model
_NAMED_SKIPS = 20  # for each cause


@click.group()
def index() -> None:
    """Index folders, to ask questions about them.

    \b
    Examples:
      localchat index add notes ~/Notes
      localchat ask --index notes "When is the boiler due for a service?"
      localchat ask --index chats "Which font did we choose?"
    """


@index.command()
@click.argument("name")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--wait", is_flag=True, help="Wait until the recall model has embedded all of it.")
@json_option
def add(name: str, paths: tuple[str, ...], wait: bool, as_json: bool) -> None:
    """Add files and folders to the index NAME, which is made if it is new.

    Hidden files are left out, and so are those that .gitignore, .ignore or .localchatignore name. After Ctrl-C, run it
    again to go on. You need not run it when files change: a question notices that.
    """
    from localchat.index.folders import as_root, refresh_folders
    from localchat.index.store import IndexStore
    from localchat.models.recall import missing_recall, recall_model
    from localchat.session.indexes import embed_index

    name, roots, settings = for_adding(name), [as_root(path) for path in paths], load_settings()
    model = recall_model(settings)
    with IndexStore(name, create=True) as store, StatusLine() as status:
        store.add_roots(roots)
        found = refresh_folders(store, status.show, retry=True)
        status.clear()
        for line in (*_skipped(found), *found.notes):
            say(line)
        say(f"Read {plural(found.read, 'file')}. The index {name} has {plural(store.counts().documents, 'file')}.")
        if model:
            embed_index(model, name, _FOREVER if wait else _WAIT_SECONDS, status.show)
    summary = _summary(name, model)
    if model and summary["embedded"] < summary["passages"]:
        say("It is being embedded in the background, as `localchat ps` shows. Until then, questions go by words.")
    elif hint := missing_recall(settings):
        say(hint)
    if as_json:
        skipped = [{"name": path, "cause": cause} for path, cause in found.skipped]
        print_json(summary | {"read": found.read, "skipped_files": skipped})


@index.command("list")
@json_option
def list_indexes(as_json: bool) -> None:
    """List the indexes, as their last use left them."""
    from localchat.models.recall import usable_recall_model

    model, summaries = usable_recall_model(load_settings()), []
    for name in index_names():
        try:
            summaries.append(_summary(name, model))
        except StorageError as error:
            say(str(error))
    if as_json:
        print_json(summaries)
    else:
        rows = [_row(summary, model) for summary in summaries]
        print_table([("NAME", "FILES", "SKIPPED", "PASSAGES", "EMBEDDED", "SIZE", "FROM"), *rows])


@index.command(context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("text", nargs=-1, required=True)
@click.option("-n", "--limit", type=click.IntRange(1), default=8, metavar="N", help="Show at most N passages.")
@json_option
def search(name: str, text: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Show the passages that a question would be given, the best first. No chat model runs."""
    from localchat.models.recall import missing_recall, recall_model
    from localchat.session.indexes import search_indexes

    name, query, settings = existing(name), well_formed(" ".join(text)).strip(), load_settings()
    if not query:
        raise UsageError("There is nothing to search for.", f'Try: localchat index search {name} "your question"')
    with StatusLine(verbose=False) as status:
        sources = search_indexes([name], query, recall_model(settings), status.show)[:limit]
    if as_json:
        print_json([source.summary() for source in sources])
    elif sources:
        passages = (f"{label(source)}: {source.location}\n    {' '.join(source.text.split())}" for source in sources)
        print(printable("\n\n".join(passages)))
    else:
        say(f"Nothing in the index {name} matches. {missing_recall(settings) or ''}".rstrip())


@index.command("rm")
@click.argument("name")
@click.argument("paths", metavar="[PATH]...", nargs=-1)
def remove(name: str, paths: tuple[str, ...]) -> None:
    """Remove an index, or only some of the paths that were added to it. Your files and chats stay."""
    from localchat.index.folders import refresh_folders
    from localchat.index.store import IndexStore, remove_index

    name = existing(name)
    if not paths:
        remove_index(name)
        say("Emptied the index chats. A search fills it again." if name == CHATS else f"Removed the index {name}.")
        return
    typed = [os.path.abspath(os.path.expanduser(path)) for path in paths]  # noqa: PTH100, PTH111 (Path's raises)
    with IndexStore(name, create=name == CHATS) as store, StatusLine() as status:
        added = store.roots()
        roots = [path if path in added else os.path.realpath(path) for path in typed]  # it may be a link by now
        if unknown := [root for root in roots if root not in added]:
            raise UsageError(
                f"{unknown[0]} was not added to the index {name}.", "`localchat index list` shows what was."
            )
        store.remove_roots(roots)
        removed = refresh_folders(store, status.show).removed
    say(f"Removed {plural(removed, 'file')} from the index {name}.")


def _skipped(found: "Refreshed") -> Iterator[str]:
    from localchat.index.updating import skipped_line

    counts: Counter[str] = Counter()
    for path, cause in found.skipped:
        counts[cause] += 1
        if counts[cause] <= _NAMED_SKIPS:
            yield skipped_line(short_path(path), cause)
    if more := sum(max(count - _NAMED_SKIPS, 0) for count in counts.values()):
        yield f"Skipped {plural(more, 'more file')} for the same reasons. --json names them all."


def _summary(name: str, model: ModelSpec | None) -> dict[str, Any]:
    from localchat.backends.signature import content_signature
    from localchat.index.store import IndexStore

    if not index_path(name).exists():  # `chats`, before its first search
        return {"name": name, "paths": []} | dict.fromkeys(("files", "skipped", "passages", "embedded", "bytes"), 0)
    with IndexStore(name) as store:
        files, skipped, passages = store.counts()
        embedded = store.embedded(content_signature(model.path))[0] if model else 0
        paths = [well_formed(root) for root in store.roots()]
    counts = {"files": files, "skipped": skipped, "passages": passages, "embedded": embedded}
    return {"name": name, "paths": paths} | counts | {"bytes": index_path(name).stat().st_size}


def _row(summary: dict[str, Any], model: ModelSpec | None) -> tuple[str, ...]:
    counts = (f"{summary[key]:,}" for key in ("files", "skipped", "passages"))
    embedded = f"{summary['embedded'] * 100 // summary['passages']}%" if model and summary["passages"] else "-"
    origin = "every saved chat" if summary["name"] == CHATS else ", ".join(summary["paths"])
    return summary["name"], *counts, embedded, human_size(summary["bytes"]), origin
