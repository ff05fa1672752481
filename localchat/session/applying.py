"""Writes a reply's rewrite over its file, unless that could lose something."""

import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from localchat.chats.records import SavedMessage
from localchat.documents.decoding import decode, encoding_of
from localchat.documents.errors import reading
from localchat.documents.formats import HTML, parser_for
from localchat.errors import InputError, StorageError, UsageError
from localchat.messages import MAX_INPUT_BYTES
from localchat.models.files import write_atomically
from localchat.session import marks
from localchat.session.mentions import expanded
from localchat.session.rewrites import Rewrite, attached_files, diff_lines, find_rewrites

_ATTACH_AGAIN = "Attach it again, and ask once more."
# Such as "# ... rest unchanged" and "// existing code ...".
_ELISION = re.compile(
    r"^[ \t]*+((?=[#/<(\[.…-])(?=.{0,80}$).*(?:(?:\.{3}|…).*(?:rest|same|unchanged|existing|remaining)"
    r"|(?:existing|other|previous) \w+ ?(?:\.{3}|…)|rest of (?:the |your )?(?:code|file)).*)",
    re.IGNORECASE | re.MULTILINE,
)


class Change(NamedTuple):
    """A rewrite that has passed every check."""

    path: Path  # absolute, and no link
    diff: list[str]
    before: bytes
    after: bytes

    def write(self) -> None:
        """Time has passed while the user read the diff, so the file is checked again."""
        if _read(self.path) != self.before:
            raise _changed(str(self.path))
        try:
            if (status := self.path.stat()).st_nlink > 1:  # a new file would part it from its other names
                self.path.write_bytes(self.after)
            else:
                write_atomically(self.path, self.after, stat.S_IMODE(status.st_mode))
        except OSError as error:
            raise StorageError(
                f"Cannot write {self.path}: {error.strerror}.", "Check the free space and permissions of its folder."
            ) from None


def rewrites_of(branch: Sequence[SavedMessage]) -> list[Rewrite]:
    """Those of the branch's last reply, for a user who has asked to apply one. Raises if there is none."""
    if not (files := attached_files(branch)):
        raise UsageError("No file is attached in this chat.", "Attach one, and ask for all of it, rewritten.")
    if found := find_rewrites(branch[-1], files, is_meant=True):
        return found
    for file in files:
        _check_seen(branch, file.name, file.at)
    raise UsageError("That reply rewrites no attached file.", "Ask for the whole file, changed, in one code block.")


def plan(branch: Sequence[SavedMessage], rewrite: Rewrite) -> Change:
    """For a rewrite in the branch's last reply."""
    name = rewrite.file.name
    _check_seen(branch, name, rewrite.file.at)
    if not rewrite.is_whole:
        raise UsageError(f"The reply was cut before the end of {name}.", "Finish it with /continue, or ask again.")
    if gaps := set(_ELISION.findall(rewrite.text)) - set(_ELISION.findall(rewrite.file.text)):
        raise UsageError(f"The reply leaves a part of {name} out, at {min(gaps)!r}.", "Ask for the whole file.")
    path = Path(os.path.realpath(expanded(name)))
    before = _read(path)
    with reading(name):
        if parser_for(before, name) not in (None, HTML):
            raise _converted(name)
        old, encoding = decode(before).rstrip("\n"), encoding_of(before)
    if old == rewrite.text:
        raise UsageError(f"{name} has this text already.")
    if old not in _versions_seen(branch, rewrite):
        raise _converted(name) if parser_for(before, name) and "<" not in rewrite.file.text else _changed(name)
    if not os.access(path, os.W_OK):
        raise StorageError(f"{path} is read-only.", "Make it writable, or copy the code block instead.")
    return Change(path, diff_lines(old, rewrite.text), before, _encoded(rewrite.text, before, encoding, name))


def _check_seen(branch: Sequence[SavedMessage], name: str, at: int) -> None:
    if (stats := branch[-1].stats) is None:
        raise UsageError(f"It is not known whether the model saw all of {name}.", _ATTACH_AGAIN)
    if stats.from_notes or at in marks.dropped(stats, branch, False) | marks.shortened(stats, branch, False):
        raise UsageError(
            f"The model saw only an excerpt of {name}, so writing its version would lose the rest.",
            "Use a larger context window or a smaller file, and ask again.",
        )


def _versions_seen(branch: Sequence[SavedMessage], rewrite: Rewrite) -> set[str]:
    """The file as it was attached, and as the model has rewritten it since, which the user may have applied."""
    earlier = [message for message in branch[rewrite.file.at : -1] if message.role == "assistant"]
    return {rewrite.file.text, *(one.text for reply in earlier for one in find_rewrites(reply, [rewrite.file], True))}


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"There is no file {path}.", "Open this chat in the folder where the file was attached.")
    with reading(str(path)), path.open("rb") as file:
        return file.read(MAX_INPUT_BYTES + 1)


def _encoded(text: str, before: bytes, encoding: str, name: str) -> bytes:
    """With the encoding, the byte order mark, the line ends and the ending that the file has."""
    if encoding in ("utf-16", "utf-32"):  # these would write this machine's byte order
        encoding += "-le" if before.startswith(b"\xff") else "-be"
    encoding = "utf-8" if encoding in ("ascii", "utf-8-sig") else encoding
    try:
        old = before.decode(encoding)
        line_end, *others = set(re.findall(r"\r\n|\r|\n", old)) or {"\n"}
        if others:
            raise InputError(f"{name} mixes kinds of line end, which a rewrite cannot keep.", "Copy the block instead.")
        mark, ending = "\ufeff" * old.startswith("\ufeff"), old[len(old.rstrip("\r\n")) :]
        return (mark + text.replace("\n", line_end) + ending).encode(encoding)
    except UnicodeError:
        raise InputError(
            f"{name} cannot be rewritten in its encoding, {encoding}, without losing characters.",
            "Save it as UTF-8, and try again.",
        ) from None


def _changed(name: str) -> UsageError:
    return UsageError(f"{name} has changed since the model saw it, so it was not written.", _ATTACH_AGAIN)


def _converted(name: str) -> UsageError:
    return UsageError(f"The model saw only the text of {name}, and not the file itself.", "Copy the reply instead.")
