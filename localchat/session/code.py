"""The fenced code blocks of a reply, exactly as the model wrote them."""

import re
from typing import NamedTuple

_CODE_TAG = re.compile(r"^</?code>$", re.MULTILINE)  # Granite writes these at times, in place of fences


class CodeBlock(NamedTuple):
    text: str  # with its last line end
    is_closed: bool


def fenced_blocks(reply: str) -> list[CodeBlock]:
    if "```" not in reply and "~~~" not in reply:
        reply, tags = _CODE_TAG.subn("```", reply)
        if not tags:
            return []
    from markdown_it import MarkdownIt

    blocks = []
    for token in MarkdownIt("commonmark", {"html": False}).disable("inline").parse(reply.rstrip("\n") + "\n"):
        if token.type == "fence" and token.map:
            fences = token.map[1] - token.map[0] - token.content.count("\n")
            blocks.append(CodeBlock(token.content, fences == 2))
    return blocks
