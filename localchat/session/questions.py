"""From what the user typed and attached to the message that is saved."""

import os
import shlex
from collections.abc import Sequence

from msgspec import structs

from localchat.chats.records import SavedMessage
from localchat.documents.images import check_limits
from localchat.documents.paged import is_from
from localchat.documents.read import STDIN, Document, compose, opening_tag, placed_images, read_paths
from localchat.messages import ModelSpec
from localchat.session.mentions import expanded, find_mentions, locate, names_file, same_mentions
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
    """As `with_documents`, for the files that the text mentions, and those that an edit keeps."""
    if edited and (edited.typed is not None or edited.images) and same_mentions(typed, edited.shown):
        return _retyped(edited, typed), []
    kept = _retyped(_without_mentioned(edited) if edited else SavedMessage("user"), "")
    names = [mention.name for mention in find_mentions(typed)]
    names = [name for name in names if not any(names_file(name, file) for file in kept.files)]
    documents = [read_for(model, document) for document in read_mentioned(names)]
    earlier = [Document("", kept.content, images=kept.images)] if kept.content or kept.images else []
    question, notes = with_documents(typed, [*earlier, *documents])
    question = structs.replace(question, files=(*kept.files, *question.files[len(earlier) :]))
    if "\n" not in typed:  # pasted code is full of @app.route
        paths = [name for name in names if "/" in name or "." in name.rstrip(".")]
        notes += [f"@{name} names no file, so it was sent as text." for name in paths if not locate(name)]
    return question, notes


def unread_mentions(typed: str, question: SavedMessage) -> list[str]:
    """For a front whose text attaches nothing. A model would make up what is in the file."""
    names = [] if "\n" in typed else [mention.name for mention in find_mentions(typed)]
    if not (files := [str(path) for path in map(locate, names) if path and path.suffix]):
        return []
    from localchat.session.rewrites import attached_files  # late, so that a plain `ask` starts sooner

    in_folders = [file.name for file in attached_files([question])]
    attached = {os.path.realpath(expanded(name)) for name in (*question.files, *in_folders) if "\0" not in name}
    files = [file for file in files if os.path.realpath(file) not in attached]
    return [f"@{file} was sent as text. To attach the file, use -f {shlex.quote(file)}." for file in files]


def _retyped(edited: SavedMessage, typed: str) -> SavedMessage:
    """Its files may have changed or gone since, and what was piped to `ask` has no name to mention."""
    attached = _attached_text(edited)
    content = "\n\n".join(filter(None, (attached, typed)))
    last = len(attached) + bool(attached)  # an imported image may lie inside the text that is replaced
    images = tuple(structs.replace(image, at=min(image.at, last)) for image in edited.images)
    return SavedMessage("user", content, typed, edited.files, images)


def _without_mentioned(question: SavedMessage) -> SavedMessage:
    """What came from `ask` or an import. The files that mentions attached always follow that."""
    text, files, images = _attached_text(question), list(question.files), question.images
    mentions = find_mentions(question.shown)
    while files and any(names_file(mention.name, files[-1]) for mention in mentions):
        file = files.pop()
        images = tuple(image for image in images if not is_from(image, file))
        if not files:
            text = ""
        elif file in question.text_files:
            text = text.rsplit(opening_tag(file), 1)[0].removesuffix("\n\n")
    return SavedMessage("user", text, "", tuple(files), images)


def _attached_text(question: SavedMessage) -> str:
    return question.content.removesuffix(question.shown).removesuffix("\n\n")
