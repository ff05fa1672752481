"""mcp.json: the servers that the user has set up. It is read only from beside config.toml. Cheap to import."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from localchat.config import folder
from localchat.documents.read import read_path
from localchat.errors import InputError, StorageError, UsageError
from localchat.text import in_any_case

FILES = "files"  # built in
NONE = "none"  # as `ask --tools none`
_KEYS = ("mcpServers", "servers")  # the second is VS Code's
_NAME = re.compile(r"[A-Za-z0-9][\w-]{0,63}", re.ASCII)
_STRING = r'("(?:\\.|[^"\\\n])*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")
_SHAPE = 'It should look like {"mcpServers": {"NAME": {"command": "...", "args": []}}}.'


def mcp_path() -> Path:
    return folder("config") / "mcp.json"


def read_entries() -> dict[str, Any]:
    """By name, as they are written. `entries.py` checks each when it is used, so that a wrong one spoils no other."""
    return _merged(_tables(_parse(_read())))


def server_names(entries: dict[str, Any] | None = None) -> list[str]:
    """The built-in one first. `entries` spares reading the file again."""
    return list(dict.fromkeys([FILES, *(read_entries() if entries is None else entries)]))


def existing(name: str, entries: dict[str, Any] | None = None) -> str:
    """The name as it is stored."""
    names = server_names(entries)
    if (known := name if name in names else in_any_case(name, names)) is not None:
        return known
    raise UsageError(
        f"There is no tool server {name!r}.", f"Choose from: {', '.join(names)}. `localchat mcp add` adds one."
    )


def chosen(names: Iterable[str]) -> tuple[str, ...]:
    """As they are stored, each once."""
    return tuple(dict.fromkeys(existing(name) for name in names if name.casefold() != NONE))


def add_server(name: str, entry: dict[str, Any]) -> None:
    if name.casefold() in (FILES, NONE):
        raise UsageError(f"The name {name!r} is built in.", "Choose another.")
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot be a server's name.", "Use up to 64 letters, digits, dashes and underscores."
        )
    with _editing() as tables:
        for known, other in _merged(tables).items():
            if known.casefold() == name.casefold() and (known, other) != (name, entry):
                raise UsageError(f"There is already a server {known}.", f"To replace it: localchat mcp rm {known}")
        tables[0][name] = entry


def remove_server(name: str) -> str:
    with _editing() as tables:
        entries = _merged(tables)
        if (name := existing(name, entries)) not in entries:
            raise UsageError(f"{name} is built in, and cannot be removed.", "It runs only where you turn it on.")
        for table in tables:
            table.pop(name, None)
    return name


def backup_path() -> Path:
    return mcp_path().with_suffix(".json.bak")


def has_comments() -> bool:
    """An edit cannot keep them, so it first copies the file to `backup_path`."""
    return _blanked(_COMMENT, text := _read()) != text


def _read() -> str:
    try:
        return read_path(mcp_path()).text if mcp_path().exists() else ""
    except InputError as error:
        raise StorageError(error.cause, "Fix it, or move it away.") from None


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    """Outside strings. Lines and columns stay, for an error to name."""
    return pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)


def _parse(text: str) -> dict[str, Any]:
    """Editors allow comments and trailing commas in this file."""
    import json

    text = _blanked(_TRAILING_COMMA, _blanked(_COMMENT, text))
    try:
        stored = json.loads(text) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        raise StorageError(f"{mcp_path()} is not valid JSON: {error}.", _SHAPE) from None
    if isinstance(stored, dict) and stored and all(map(_is_entry, stored.values())):  # pasted without its frame
        stored = {_KEYS[0]: stored}
    if not isinstance(stored, dict) or not all(isinstance(table, dict) for table in _tables(stored)):
        raise StorageError(f"{mcp_path()} has no table of servers.", _SHAPE)
    return stored


def _is_entry(value: object) -> bool:
    return isinstance(value, dict) and any(isinstance(value.get(key), str) for key in ("command", "url"))


def _tables(stored: dict[str, Any]) -> list[dict[str, Any]]:
    return [stored[key] for key in _KEYS if key in stored]


def _merged(tables: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: entry for table in tables for name, entry in table.items()}


@contextmanager
def _editing() -> Iterator[list[dict[str, Any]]]:
    """All else in the file is kept. It may hold keys, so only the user may read it."""
    import json

    from filelock import FileLock

    from localchat.models.files import write_atomically
    from localchat.server.state import writing_state

    with writing_state() as state:
        lock = FileLock(state / "mcp.lock")
    with lock:
        stored = _parse(_read())
        yield _tables(stored) or [stored.setdefault(_KEYS[0], {})]
        if has_comments():
            write_atomically(backup_path(), mcp_path().read_bytes(), 0o600)
        data = json.dumps(stored, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
        write_atomically(Path(os.path.realpath(mcp_path())), data, 0o600)
