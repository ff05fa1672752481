"""A count of tokens without the tokenizer. It errs high, since a server may cut an overlong prompt in silence."""

import re

from localchat.messages import Image

_ASCII_PIECE = re.compile(
    r"(?<![A-Za-z])[A-Za-z][a-z]{0,3}"  # the start of a word
    r"|[A-Za-z][a-z]?"  # the rest of it: rare and foreign words go two letters at a time
    r"|[!-@\[-`{-~\x00-\x1f]"  # a digit, a sign or a line end
    r"| (?![A-Za-z!-/:-@\[-`{-~]) {0,7}"  # spaces, but for one that joins a word or a sign
)
_PIXELS_PER_TOKEN = 28 * 28
# Some models give every image the same few hundred tokens, and most shrink a large one.
_MIN_IMAGE_TOKENS, _MAX_IMAGE_TOKENS = 300, 1600


def estimate_image(image: Image, window: int) -> int:
    """At most half of the window, so that a guess never refuses an image that the server would take."""
    tokens = min(max(image.width * image.height // _PIXELS_PER_TOKEN, _MIN_IMAGE_TOKENS), _MAX_IMAGE_TOKENS)
    return min(tokens, window // 2)


def estimate_tokens(text: str) -> int:
    pieces = _ASCII_PIECE.subn("", text)[1]
    if text.isascii():
        return pieces
    # A vocabulary that knows little of a script spends up to a token on each of its bytes.
    other_bytes = len(text.encode(errors="replace")) - len(text.encode("ascii", "ignore"))
    return pieces + -(-other_bytes * 3 // 4)
