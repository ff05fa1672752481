"""From what the user typed and attached to the message that is saved."""

from collections.abc import Sequence

from localchat.chats.records import SavedMessage
from localchat.documents.read import Document, compose, read_paths
from localchat.session.mentions import find_mentions, locate


def read_mentioned(names: list[str]) -> list[Document]:
    return read_paths(dict.fromkeys(filter(None, map(locate, names))))


def with_documents(typed: str, documents: Sequence[Document]) -> tuple[SavedMessage, list[str]]:
    """The message, and what the user should be told about it."""
    content, notes = compose(documents, typed), [note for document in documents for note in document.notes]
    if not documents or not (typed or any(document.name for document in documents)):  # piped text alone is a question
        return SavedMessage("user", content), notes
    return SavedMessage("user", content, typed, tuple(document.name or "stdin" for document in documents)), notes


def with_mentions(typed: str, edited: SavedMessage | None) -> tuple[SavedMessage, list[str]]:
    """As `with_documents`, for the files that the text mentions."""
    names = _names(typed)
    if edited and edited.typed is not None and names == _names(edited.typed):
        # Its files may have changed or gone since, and what was piped to `ask` has no name to mention.
        attached = edited.content.removesuffix(edited.typed).rstrip("\n")
        return SavedMessage("user", f"{attached}\n\n{typed}", typed, edited.files), []
    question, notes = with_documents(typed, read_mentioned(names))
    if "\n" not in typed:  # pasted code is full of @app.route
        paths = [name for name in names if "/" in name or "." in name.rstrip(".")]
        notes += [f"@{name} names no file, so it was sent as text." for name in paths if not locate(name)]
    return question, notes


def _names(typed: str) -> list[str]:
    return [mention.name for mention in find_mentions(typed)]
