"""One server of mcp.json, in the spellings that other apps use."""

import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct, structs

from localchat.tools.base import ServerError
from localchat.tools.config import FILES, mcp_path

TIMEOUT_SECONDS = 60.0
_MAX_SECONDS = 3600  # some apps give `timeout` in seconds, and some in milliseconds
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh", ".jar")
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_VARIABLE = re.compile(r"\$\{(?:env:)?([\w:.-]+?)(?::-([^}]*))?\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class ServerEntry(Struct, frozen=True):
    """Other keys are ignored, among them the lists of tools that another app may run without asking."""

    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    type: str = ""
    timeout: Annotated[float, Meta(gt=0, le=1e9)] = TIMEOUT_SECONDS
    disabled: bool = False

    @property
    def seconds(self) -> float:
        return self.timeout / 1000 if self.timeout > _MAX_SECONDS else self.timeout

    @property
    def is_sse(self) -> bool:
        """The transport that came before streamable HTTP. Some apps know it only by its address."""
        return self.type == "sse" or (not self.type and self.shown_url.rstrip("/").endswith("/sse"))

    @property
    def shown_url(self) -> str:
        """Without a password or a query, which may be a key."""
        return re.sub(r"(?<=://)[^/]*@|[?#].*", "", self.url)

    @property
    def target(self) -> str:
        return shlex.join([self.command, *self.args]) if self.command else self.shown_url


def parse_entry(name: str, written: Any) -> ServerEntry:
    if not isinstance(written, dict):
        raise _wrong(name, "it is not a JSON object")
    given = {key: value for key, value in written.items() if value is not None}
    given["url"] = next((given[key] for key in _URL_KEYS if key in given), "")
    given.setdefault("type", given.get("transportType", ""))
    for key in "args", "env", "headers":
        if key in given:
            given[key] = _numbers_as_text(given[key])
    try:
        entry = msgspec.convert(given, ServerEntry)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _wrong(name, str(error)) from None
    if bool(entry.command) == bool(entry.url):
        raise _wrong(name, "it needs either a `command` or a `url`")
    return entry


def describe(name: str, entries: dict[str, Any]) -> tuple[str, str]:
    """A server's type, and what it runs or connects to."""
    if name not in entries:
        return ("built-in", "reads the files of the working folder") if name == FILES else ("removed", "")
    try:
        entry = parse_entry(name, entries[name])
    except ServerError as error:
        return "invalid", error.cause
    kind = "stdio" if entry.command else "sse" if entry.is_sse else "http"
    return "disabled" if entry.disabled else kind, entry.target


def resolved(name: str, entry: ServerEntry, folder: Path) -> ServerEntry:
    """Ready to start in `folder`: with `${VARIABLE}` and `~` filled in."""
    if entry.disabled:
        raise ServerError(f"The tool server {name} is disabled.", f'Remove its "disabled" in {mcp_path()}.')
    known = {**os.environ, "workspaceFolder": str(folder), "userHome": str(Path.home())}

    def variable(found: re.Match[str]) -> str:
        if (value := known.get(found[1], found[2])) is None:
            raise ServerError(
                f"The tool server {name} needs the variable {found[1]}, which is not set.",
                f"{'Write' if ':' in found[1] else 'Set it, or write'} the value in {mcp_path()}.",
            )
        return value

    def filled(text: str) -> str:
        return os.path.expanduser(_VARIABLE.sub(variable, text))  # noqa: PTH111 - it may be no path

    command, *args = map(filled, (entry.command, *entry.args))
    if not args and " " in command and not Path(command).is_absolute():  # some apps take a whole command line
        command, *args = command.split()
    entry = structs.replace(
        entry,
        command=command,
        args=tuple(args),
        env=({} if entry.cwd else _guard(name, [command, *args], folder))
        | {key: filled(value) for key, value in entry.env.items()},
        cwd=str(folder / filled(entry.cwd)),
        url=filled(entry.url),
        headers={key: filled(value).strip() for key, value in entry.headers.items()},
    )
    if fault := address_fault(entry.url, entry.headers) if entry.url else "":
        raise _wrong(name, fault)
    return entry


def _guard(name: str, words: list[str], folder: Path) -> dict[str, str]:
    """Keeps a file of the working folder from being run in place of the server. Returns the variables for that."""
    for at, word in enumerate(words):
        is_code = word.endswith(_SCRIPTS) or (at == 0 and bool(os.path.dirname(word)))  # noqa: PTH120
        if is_code and not Path(word).is_absolute() and os.path.isfile(folder / word):  # noqa: PTH113
            raise _wrong(name, f"it would run {word} from whatever folder you are in, so give a full path or a `cwd`")
    return {"PYTHONSAFEPATH": "1"} if "-m" in words else {}


def address_fault(url: str, headers: dict[str, str]) -> str:
    """As a clause, which shows no secret. Empty if there is none."""
    try:
        parts = urlsplit(url)
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        is_address = False
    if not is_address:
        return "its URL is not an address such as https://example.com/mcp"
    if not all(_HEADER_NAME.fullmatch(key) and text.isascii() and text.isprintable() for key, text in headers.items()):
        return "a header has characters that HTTP does not allow"
    return ""


def _numbers_as_text(values: Any) -> Any:
    """People write a port as 8080, and a switch as true."""

    def text(value: Any) -> Any:
        return msgspec.json.encode(value).decode() if isinstance(value, int | float) else value

    if isinstance(values, dict):
        return {key: text(value) for key, value in values.items() if value is not None}
    return [text(value) for value in values] if isinstance(values, list) else values


def _wrong(name: str, fault: str) -> ServerError:
    return ServerError(f"The tool server {name} is set up wrongly: {fault}.", f"Fix it in {mcp_path()}.")
