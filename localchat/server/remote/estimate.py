"""A count of tokens without the tokenizer. It errs high, since a server may cut an overlong prompt in silence."""

import re

# A short run of letters, a sign, a digit, a space before a digit, a line end, or a stretch of indentation.
_ASCII_PIECE = re.compile(r"[A-Za-z][a-z]{0,3}|[!-@\[-`{-~\x00-\x1f]| (?![A-Za-z!-/:-@\[-`{-~]) {0,7}")


def estimate_tokens(text: str) -> int:
    pieces = _ASCII_PIECE.subn("", text)[1]
    if text.isascii():
        return pieces
    # A vocabulary that knows little of a script spends up to a token on each of its bytes.
    other_bytes = len(text.encode(errors="replace")) - len(text.encode("ascii", "ignore"))
    return pieces + -(-other_bytes * 3 // 4)
