"""A continued reply, in the tokens that the model chose for it.

A text has many spellings in tokens, and the tokenizer's is not always the model's. Two line ends may have been two
tokens, and be one once the reply stops there. The model would go on differently, and the KV cache would be lost.
"""

from collections.abc import Iterable
from dataclasses import replace

from msgspec import structs

from localchat.prompt.builder import Prompt
from localchat.prompt.prefix import common_prefix
from localchat.prompt.tokenizer import Tokenizer

_MAX_UNCACHED_BYTES = 64  # a reply's last token is never in the cache


def respell(prompt: Prompt, cached: Iterable[list[int]], tokenizer: Tokenizer) -> Prompt:
    """`prompt` itself, unless one of `cached` holds the same text."""
    for held in cached:
        tokens = _as_held(prompt, held, tokenizer)
        if tokens and len(tokens) < prompt.context.window:
            return replace(prompt, tokens=tokens, context=structs.replace(prompt.context, prompt_tokens=len(tokens)))
    return prompt


def _as_held(prompt: Prompt, held: list[int], tokenizer: Tokenizer) -> list[int] | None:
    end = common_prefix(prompt.tokens, held)
    if end < prompt.reply_start:
        return None
    text, at = b"".join(map(tokenizer.piece, prompt.tokens[end:])), 0
    while at < len(text) and end < len(held) and text.startswith(piece := tokenizer.piece(held[end]), at):
        at, end = at + len(piece), end + 1
    if at < len(text) and (end < len(held) or len(text) - at > _MAX_UNCACHED_BYTES):
        return None
    rest = tokenizer.encode_text(text[at:].decode(errors="ignore"))
    return held[:end] + rest if b"".join(map(tokenizer.piece, rest)) == text[at:] else None
