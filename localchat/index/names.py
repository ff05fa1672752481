"""The names of indexes, and their files. Cheap to import."""

import re
from collections.abc import Iterable
from pathlib import Path

from localchat.config import folder
from localchat.errors import UsageError
from localchat.text import in_any_case

CHATS = "chats"  # built in: every saved chat
NONE = "none"  # as `ask --index none`
_NAME = re.compile(r"[^\W_][\w.-]{0,59}")
_PREFIX = "index-"  # so that no file is named as one of Windows' devices


def index_path(name: str) -> Path:
    return folder("data") / "indexes" / f"{_PREFIX}{name}.db"


def index_names() -> list[str]:
    """The built-in one last."""
    pattern = index_path("*")
    own = {path.stem.removeprefix(_PREFIX) for path in pattern.parent.glob(pattern.name)}
    return [*sorted(own - {CHATS}), CHATS]


def existing(name: str) -> str:
    """The name as it is stored. Case does not count, as on most disks."""
    names = index_names()
    if known := in_any_case(name, names):
        return known
    raise UsageError(
        f"There is no index {name!r}.", f"Choose from: {', '.join(names)}. `localchat index add NAME PATH` makes one."
    )


def chosen(names: Iterable[str]) -> tuple[str, ...]:
    """As they are stored, each once."""
    return tuple(dict.fromkeys(existing(name) for name in names if name.casefold() != NONE))


def for_adding(name: str) -> str:
    """The name of an index that files can be added to, which may not exist yet."""
    if name.casefold() in (CHATS, NONE):
        raise UsageError(f"The name {name!r} is built in.", "Choose another.")
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot be the name of an index.",
            "Give up to 60 letters, digits, dots, dashes and underscores, and then the paths: index add notes ~/Notes",
        )
    return in_any_case(name, index_names()) or name
