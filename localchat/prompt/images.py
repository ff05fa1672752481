"""Images in a prompt: a mark while it is text, and placeholder ids once it is tokens.

Each tile of an image is a run of ids that follow from the image's digest. So the prefix cache and the disk cache tell
images apart as they do texts. A run is only ever reused whole, which two images would need all its bits to share.
"""

import hashlib
import re
import struct
from collections.abc import Callable, Iterable, Sequence

from msgspec import structs

from localchat.errors import UsageError
from localchat.messages import Image, Message
from localchat.prompt.tokenizer import Tokenizer

ImageTokens = Callable[[Image], list[int]]

MARK = re.compile("(\ufdd4[0-9a-f]{64}\ufdd5)")  # between noncharacters
# Above every vocabulary, and within what `chr` takes. A run's first id is from a range of its own.
_FIRST, _LATER, _RANGE = 0x80000, 0xC0000, 0x40000


def with_marks(message: Message) -> Message:
    """Its images become part of its text, which a template may then merge or move as any other."""
    if not message.images:
        return message
    content = "".join(part if isinstance(part, str) else _mark(part) for part in message.parts())
    return structs.replace(message, content=content, images=())


def check_marks(text: str, messages: Sequence[Message]) -> None:
    """A template may leave a message out, and the model would then answer without its image."""
    for message in messages:
        if not all(_mark(image) in text for image in message.images):
            raise UsageError(
                f"This model's chat template leaves out a {message.role} message that has an image.",
                "Send the image with a question.",
            )


def encode_marked(text: str, tokenizer: Tokenizer, images: Iterable[Image], image_tokens: ImageTokens) -> list[int]:
    """Encode a rendered template. Only the marks of `images` count as such."""
    marked = {_mark(image): image for image in images}
    tokens: list[int] = []
    for part in filter(None, MARK.split(text) if marked else [text]):
        tokens += image_tokens(marked[part]) if part in marked else tokenizer.encode_prompt(part)
    return tokens


def placeholders(key: str, count: int) -> list[int]:
    first, *later = struct.unpack(f"<{count}I", hashlib.shake_256(key.encode()).digest(4 * count))
    return [_FIRST + first % _RANGE, *(_LATER + number % _RANGE for number in later)]


def is_placeholder(token: int) -> bool:
    return token >= _FIRST


def before_tile(tokens: Sequence[int], length: int) -> int:
    """`length`, or the start of the tile that it falls inside."""
    while 0 < length < len(tokens) and tokens[length] >= _LATER:
        length -= 1
    return length


def _mark(image: Image) -> str:
    return f"\ufdd4{image.digest}\ufdd5"
