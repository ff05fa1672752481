"""From what the user typed to the message that is saved. These read files, so they block."""

from typing import TYPE_CHECKING

from localchat.chats.records import SavedMessage
from localchat.tui.mentions import find_mentions, locate

if TYPE_CHECKING:
    from localchat.documents.read import Document


def read_mentioned(names: list[str]) -> "list[Document]":
    from localchat.documents.read import read_paths

    return read_paths(dict.fromkeys(filter(None, map(locate, names))))


def question_from(typed: str, edited: SavedMessage | None = None) -> tuple[SavedMessage, list[str]]:
    """The message, and what the user should be told about it."""
    from localchat.documents.read import compose

    names = _names(typed)
    if edited and edited.typed is not None and names == _names(edited.typed):
        # Its files may have changed or gone since, and what was piped to `ask` has no name to mention.
        attached = edited.content.removesuffix(edited.typed).rstrip("\n")
        return SavedMessage("user", f"{attached}\n\n{typed}", typed, edited.files), []
    documents = read_mentioned(names)
    notes = [note for document in documents for note in document.notes]
    if "\n" not in typed:  # pasted code is full of @app.route
        paths = [name for name in names if "/" in name or "." in name.rstrip(".")]
        notes += [f"@{name} names no file, so it was sent as text." for name in paths if not locate(name)]
    files = tuple(document.name for document in documents)
    return SavedMessage("user", compose(documents, typed), typed if files else None, files), notes


def _names(typed: str) -> list[str]:
    return [mention.name for mention in find_mentions(typed)]
