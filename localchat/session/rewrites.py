"""Finds where a reply rewrites an attached file. It goes by the chat alone, and never looks at the disk."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from localchat.chats.records import SavedMessage
from localchat.session.code import CodeBlock, fenced_blocks

_FRAME = re.compile(r'^<(?:file name="(.*)"|/file)>$', re.MULTILINE)
_WORD = re.compile(r"[0-9A-Za-z_]+|\w")  # letter by letter, for scripts that have no spaces
_OUTER_FENCE = re.compile(r"\A(?:(?!```).*\n)*+```(?:markdown|md)?\n((?s:.*))\n```$", re.MULTILINE)
_PREAMBLE = re.compile(r"\A.{0,200}[:：]\n\n+")
_SIGN_OFF = re.compile(r"\n\n+.{0,80}(?:let me know|hope this|feel free).{0,200}\Z", re.IGNORECASE)
# Shares of words. Below the first, a block is a snippet of the file. Below the second, it is another text.
_KEPT, _ALIKE = 0.6, 0.4
_MAX_GROWTH = 4
_MIN_PROSE_WORDS = 30


class Attached(NamedTuple):
    name: str
    text: str  # without its last line ends
    at: int  # the index of its message in the branch


class Rewrite(NamedTuple):
    file: Attached
    text: str  # likewise
    is_whole: bool  # its end is marked, or is the end of a finished reply


def attached_files(branch: Sequence[SavedMessage]) -> list[Attached]:
    """The latest under each name."""
    found = (Attached(*file, at) for at, one in enumerate(branch) if one.files for file in _framed_files(one.content))
    return list({file.name: file for file in found}.values())


def find_rewrites(reply: SavedMessage, files: Sequence[Attached], is_meant: bool = False) -> list[Rewrite]:
    """For each file, the part of the reply that is most like it.

    If the user says that a rewrite `is_meant`, a lone file takes a lone block of about its size, such as a translation.
    """
    code, words = _code(reply.content) if files else [], cache(_words)  # each block meets each file
    best: dict[Attached, tuple[float, CodeBlock]] = {}
    for block in [*code, *_around_fences(reply, files)]:
        likeness, file = max((_likeness(file.text, block.text, words), file) for file in files)
        if block.text != file.text and likeness > best.get(file, (0,))[0]:
            best[file] = likeness, block
    if is_meant and not best and len(files) == len(code) == 1:
        old, new = files[0].text, code[0].text
        best = {files[0]: (0, code[0])} if old != new and len(new) >= _KEPT * len(old) else {}
    return [Rewrite(file, block.text, block.is_closed) for file, (_, block) in best.items()]


def diff_lines(old: str, new: str) -> list[str]:
    """A unified diff, without the two lines that name the files."""
    return list(difflib.unified_diff(old.split("\n"), new.split("\n"), lineterm=""))[2:]


def diff_size(lines: Sequence[str]) -> str:
    signs = Counter(line[0] for line in lines)
    return f"+{signs['+']:,} -{signs['-']:,}"


def _around_fences(reply: SavedMessage, files: Sequence[Attached]) -> list[CodeBlock]:
    """A text may come back with no fence around it, or with fences of its own that end the outer one early."""
    text, has_fences = reply.content.strip("\n"), any("```" in file.text for file in files)
    # An answer about a short note repeats most of that note too.
    is_long = any(_words(file.text[: 100 * _MIN_PROSE_WORDS]).total() >= _MIN_PROSE_WORDS for file in files)
    if has_fences and (outer := _OUTER_FENCE.search(text)) and outer[1].count("```") % 2 == 0 and "```" in outer[1]:
        return [CodeBlock(outer[1], not reply.can_continue)]
    if _FRAME.search(text) or not (has_fences if "```" in text else is_long):
        return []
    for chatter in _PREAMBLE, _SIGN_OFF:
        if (found := chatter.search(text)) and not any(chatter.search(file.text) for file in files):
            text = text[: found.start()] + text[found.end() :]
    return [CodeBlock(text, not reply.can_continue)]


def _code(reply: str) -> list[CodeBlock]:
    """A model may copy the frame that the file came in, inside a fence or in place of one."""
    is_framed = reply.lstrip().startswith("<file ")
    fenced = [] if is_framed else fenced_blocks(reply)
    blocks = []
    for text, is_closed in fenced or [CodeBlock(reply, False)]:
        whole = [CodeBlock(inner, True) for _, inner in _framed_files(text)]
        opening = _FRAME.search(text)
        rest = text[opening.end() + 1 :] if opening and opening[1] else text if fenced else ""
        blocks += whole or [CodeBlock(rest.rstrip("\n"), is_closed)]
    return [block._replace(text=_unfenced(block.text)) if is_framed else block for block in blocks if block.text]


def _unfenced(text: str) -> str:
    """For a fence inside a frame."""
    blocks = fenced_blocks(text) if text.startswith("```") and text.endswith("```") else []
    return blocks[0].text.rstrip("\n") if len(blocks) == 1 else text


@lru_cache(maxsize=32)
def _framed_files(message: str) -> tuple[tuple[str, str], ...]:
    return tuple(_unframe(message))


def _unframe(message: str) -> Iterator[tuple[str, str]]:
    """The name and text of each. A folder is a file that starts with files."""
    opened: list[re.Match[str]] = []
    for tag in _FRAME.finditer(message):
        if tag[1] is not None:
            opened.append(tag)
        elif opened:
            start = opened.pop()
            in_folder = len(opened) == 1 and _FRAME.match(message, opened[0].end() + 1)
            text = message[start.end() + 1 : tag.start() - 1]
            if in_folder:
                yield f"{opened[0][1].rstrip('/')}/{start[1]}", text
            elif not opened and not _FRAME.match(text):
                yield start[1], text


def _likeness(old: str, new: str, words: Callable[[str], Counter[str]]) -> float:
    """0 unless `new` could be a version of `old`."""
    if not len(old) / _MAX_GROWTH <= len(new) <= max(len(old), 100) * _MAX_GROWTH:
        return 0
    before, after = words(old), words(new)
    shared = (before & after).total()
    alike = 2 * shared / max(before.total() + after.total(), 1)
    return alike if shared >= _KEPT * before.total() and alike >= _ALIKE else 0


def _words(text: str) -> Counter[str]:
    return Counter(_WORD.findall(text.casefold()))
