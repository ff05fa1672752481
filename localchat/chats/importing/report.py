"""What an import could not carry over, for the user to be told."""

from collections import Counter

from localchat.text import plural

_NAMED = 5


class ImportReport:
    def __init__(self) -> None:
        self.left_out: Counter[str] = Counter()  # by noun, such as "image"
        self.orphans = 0
        self.unreadable_chats: list[str] = []
        self.other_files: list[str] = []
        self.used_files: set[str] = set()  # the pictures among those that a chat turned out to have

    def notices(self) -> list[str]:
        notices = []
        if counts := [plural(count, noun) for noun, count in sorted(self.left_out.items()) if count]:
            notices.append(f"Left out {', '.join(counts)}.")
        if self.orphans:
            notices.append(f"Started a new branch for {plural(self.orphans, 'message')} whose parent is missing.")
        if chats := self.unreadable_chats:
            notices.append(f"Could not read {plural(len(chats), 'chat')}: {_first_few(chats)}.")
        unused = (name for name in self.other_files if name not in self.used_files)
        if files := sorted(unused, key=lambda name: (not name.endswith((".json", ".zip")), name)):
            notices.append(f"Did not import {plural(len(files), 'other file')}: {_first_few(files)}.")
        return notices


def _first_few(names: list[str]) -> str:
    return ", ".join(" ".join(name.split()) for name in names[:_NAMED]) + ", and more" * (len(names) > _NAMED)
