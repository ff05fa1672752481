"""From what the user typed and attached to the message that is saved."""

import shlex
from collections.abc import Sequence

from msgspec import structs

from localchat.chats.records import SavedMessage
from localchat.documents.images import check_limits
from localchat.documents.read import STDIN, Document, compose, placed_images, read_paths
from localchat.messages import ModelSpec
from localchat.session.mentions import find_mentions, locate, same_mentions
from localchat.session.seeing import read_for


def read_mentioned(names: list[str]) -> list[Document]:
    return read_paths(dict.fromkeys(filter(None, map(locate, names))))


def with_documents(typed: str, documents: Sequence[Document]) -> tuple[SavedMessage, list[str]]:
    """The message, and what the user should be told about it."""
    content, notes = compose(documents, typed), [note for document in documents for note in document.notes]
    check_limits(images := placed_images(documents, content))
    # Piped text alone is a question.
    if not documents or not (typed or images or any(document.name for document in documents)):
        return SavedMessage("user", content), notes
    return SavedMessage("user", content, typed, tuple(document.name or STDIN for document in documents), images), notes


def with_mentions(typed: str, edited: SavedMessage | None, model: ModelSpec) -> tuple[SavedMessage, list[str]]:
    """As `with_documents`, for the files that the text mentions."""
    if edited and (edited.typed is not None or edited.images) and same_mentions(typed, edited.shown):
        return _retyped(edited, typed), []
    names = [mention.name for mention in find_mentions(typed)]
    question, notes = with_documents(typed, [read_for(model, document) for document in read_mentioned(names)])
    if "\n" not in typed:  # pasted code is full of @app.route
        paths = [name for name in names if "/" in name or "." in name.rstrip(".")]
        notes += [f"@{name} names no file, so it was sent as text." for name in paths if not locate(name)]
    return question, notes


def unread_mentions(typed: str) -> list[str]:
    """For a front whose text attaches nothing. A model would make up what is in the file."""
    names = [] if "\n" in typed else [mention.name for mention in find_mentions(typed)]
    files = [str(path) for path in map(locate, names) if path and path.suffix]
    return [f"@{file} was sent as text. To attach the file, use -f {shlex.quote(file)}." for file in files]


def _retyped(edited: SavedMessage, typed: str) -> SavedMessage:
    """Its files may have changed or gone since, and what was piped to `ask` has no name to mention."""
    attached = edited.content.removesuffix(edited.shown).removesuffix("\n\n")
    content = f"{attached}\n\n{typed}" if attached else typed
    last = len(attached) + bool(attached)  # an imported image may lie inside the text that is replaced
    images = tuple(structs.replace(image, at=min(image.at, last)) for image in edited.images)
    return SavedMessage("user", content, typed, edited.files, images)
