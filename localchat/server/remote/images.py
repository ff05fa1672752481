"""Where a chat's images may stand for a remote."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from localchat.messages import Image, Message
from localchat.wire.content import joined


def with_tool_images_moved(messages: Sequence[Message]) -> Iterator[Message]:
    """OpenAI's API takes images only from the user, and nothing between the results of one step. So they follow those.

    They join a question that comes next, as some templates refuse two user messages in a row.
    """
    moved: list[str | Image] = []
    for message in messages:
        if message.role == "tool" and message.images:
            texts = []
            for part in message.parts():
                if isinstance(part, Image):
                    label = f"image {len(moved) // 2 + 1}"
                    moved += f"Tool result {label}:", part
                texts.append(part if isinstance(part, str) else f"[{label}, shown after the tool results]")
            yield structs.replace(message, content="\n".join(texts), images=())
        elif message.role == "tool" or not moved:
            yield message
        else:
            is_question = message.role == "user"
            yield joined("user", [*moved, *message.parts()] if is_question else moved)
            if not is_question:
                yield message
            moved = []
    if moved:
        yield joined("user", moved)
