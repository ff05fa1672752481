"""Which of a chat's images a model is given."""

from collections.abc import Sequence

from msgspec import structs

from localchat.chats.records import SavedMessage
from localchat.documents.images import MAX_IMAGE_BYTES
from localchat.documents.paged import only_scanned
from localchat.documents.read import Document, with_scanned_pages
from localchat.errors import InputError
from localchat.messages import MAX_IMAGES, Image, Message, ModelSpec, Notice, Request
from localchat.session.session import Session
from localchat.text import plural


def why_blind(model: ModelSpec) -> InputError | None:
    """None too for a remote, which is sent the images and decides."""
    from localchat.models.vision import require_vision

    try:
        if model.backend != "remote":
            require_vision(model)
    except InputError as error:
        return error
    return None


def is_known_to_see(model: ModelSpec) -> bool:
    from localchat.models.vision import can_see

    return can_see(model) and not why_blind(model)


def check_question(model: ModelSpec, messages: Sequence[SavedMessage]) -> None:
    """Refuses a model that cannot see the images of the last question."""
    if _question_images(messages) and (error := why_blind(model)):
        raise error


def read_for(model: ModelSpec, document: Document) -> Document:
    """With its scanned pages, if the model sees. A remote may not, so it gets them only where there is nothing else."""
    if document.scan is None:
        return document
    if document.text:
        return with_scanned_pages(document) if is_known_to_see(model) else document
    if error := why_blind(model):
        refusal = only_scanned().about(document.name or "the input")
        raise InputError(refusal.cause, f"{refusal.hint} {error}")
    return with_scanned_pages(document)


def with_image_data(session: Session, model: ModelSpec, request: Request) -> tuple[Request, Notice | None]:
    """The request as it can be sent, with as many of its newest images as the model and the limits allow."""
    if not (images := request.images):
        return request, None
    if model.backend != "remote" and not is_known_to_see(model):  # saying why not would list every model, each turn
        notice = Notice(f"{model.id} cannot see images, so those earlier in this chat are left out.", once=True)
        return _with_last_images(request, []), notice
    kept: list[Image] = []
    size = 0
    for image in reversed(images[-MAX_IMAGES:]):
        data = session.image_data(image)
        if (size := size + len(data)) > MAX_IMAGE_BYTES:
            break
        kept.append(structs.replace(image, data=data))
    request = _with_last_images(request, kept[::-1])
    if len(kept) == len(images):
        return request, None
    limits = f"{MAX_IMAGES} images and {MAX_IMAGE_BYTES >> 20} MiB"
    left_out = plural(len(images) - len(kept), "old image")
    return request, Notice(f"Left out {left_out}, as a request holds at most {limits} of them.", once=True)


def with_fewer_images(request: Request) -> Request | None:
    """Only those of the newest turn that has any, and after that none. The last question never loses its own."""
    images, newest = list(request.images), 0
    for message in reversed(request.messages):
        newest += len(message.images)
        if newest and message.role == "user":
            break
    if newest < len(images):
        return _with_last_images(request, images[-newest:])
    return _with_last_images(request, []) if images and not _question_images(request.messages) else None


def _question_images(messages: Sequence[Message] | Sequence[SavedMessage]) -> tuple[Image, ...]:
    return next((message.images for message in messages[::-1] if message.role == "user"), ())


def _with_last_images(request: Request, images: list[Image]) -> Request:
    """`images` stand for the last of the request's. Those before them are left out."""
    messages, start = [], len(images) - len(request.images)
    for message in request.messages:
        end = start + len(message.images)
        messages.append(structs.replace(message, images=tuple(images[max(start, 0) : max(end, 0)])))
        start = end
    return structs.replace(request, messages=tuple(messages))
