"""A count of tokens without the tokenizer. It errs high, since a server may cut an overlong prompt in silence."""

import re

_ASCII_PIECE = re.compile(
    r"(?<![A-Za-z])[A-Za-z][a-z]{0,3}"  # the start of a word
    r"|[A-Za-z][a-z]?"  # the rest of it: rare and foreign words go two letters at a time
    r"|[!-@\[-`{-~\x00-\x1f]"  # a digit, a sign or a line end
    r"| (?![A-Za-z!-/:-@\[-`{-~]) {0,7}"  # spaces, but for one that joins a word or a sign
)


def estimate_tokens(text: str) -> int:
    pieces = _ASCII_PIECE.subn("", text)[1]
    if text.isascii():
        return pieces
    # A vocabulary that knows little of a script spends up to a token on each of its bytes.
    other_bytes = len(text.encode(errors="replace")) - len(text.encode("ascii", "ignore"))
    return pieces + -(-other_bytes * 3 // 4)
