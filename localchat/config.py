"""Folders and settings. A flag overrides the environment, which overrides config.toml."""

import bisect
import os
import re
import zlib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, structs

from localchat.documents.decoding import decode
from localchat.documents.errors import UnreadableError
from localchat.errors import UsageError
from localchat.messages import (
    MIN_WINDOW,
    Device,
    LoadOptions,
    Message,
    Origin,
    Positive,
    Request,
    Sampling,
    SavedChat,
    Truncation,
)

MAX_CONFIG_BYTES = 2**20
_PLAIN_ASCII = re.compile(rb"[\t\n -~]*(?:\r\n[\t\n -~]*)*")
_TABLES = ("presets", "keys")
_CHOICES = {"truncation": get_args(Truncation), "device": get_args(Device)}


def folder(kind: Literal["config", "data", "cache", "state"]) -> Path:
    """Where files of one kind belong. It may not exist yet."""
    if home := os.environ.get("LOCALCHAT_HOME"):
        root = Path(home).expanduser().absolute()
        return root if kind == "config" else root / kind
    import platformdirs

    return Path(getattr(platformdirs, f"user_{kind}_dir")("localchat", appauthor=False))


def config_path() -> Path:
    return folder("config") / "config.toml"


def is_first_suggestion(name: str) -> bool:
    """True only once for each helper model, so that the user is told once how to get it."""
    memo = folder("state") / "suggested" / name
    try:
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.touch(exist_ok=False)
    except OSError:
        return False
    return True


def disk_cache_folder(chat_id: str = "") -> Path:
    """The disk cache, or one chat's part of it. Removing a chat's part also stops a running worker writing there."""
    root = folder("cache") / "chats"
    if not chat_id:
        return root
    return root / f"{re.sub(r'[^0-9a-z]', '', chat_id.lower())[:40]}-{zlib.crc32(chat_id.encode()):08x}"


class Preset(Sampling, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What may differ from chat to chat."""

    model: str | None = None
    system: str | None = None
    max_tokens: Positive | None = None
    think: bool | None = None
    think_budget: Positive | None = None
    truncation: Truncation | None = None
    device: Device | None = None
    window: Annotated[int, Meta(ge=MIN_WINDOW, le=2**24)] | None = None
    threads: Annotated[int, Meta(ge=1, le=1024)] | None = None


class Settings(Preset, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    shift: bool = True
    speculate: bool = True
    draft_model: Annotated[str, Meta(min_length=1)] = "auto"
    recall_model: Annotated[str, Meta(min_length=1)] = "auto"
    kernels: bool = True
    stop_loops: bool = True
    disk_cache_gb: Annotated[float, Meta(ge=0, le=1e6)] = 4
    idle_minutes: Annotated[float, Meta(gt=0, le=1e6)] = 15
    theme: str | None = None
    keys: dict[str, str] = msgspec.field(default_factory=dict)
    presets: dict[str, Preset] = msgspec.field(default_factory=dict)

    def updated(self, **values: Any) -> "Settings":
        """These settings under `values`, checked. A None changes nothing."""
        given = {name: value for name, value in values.items() if value is not None}
        try:
            checked = msgspec.convert(given, Settings, strict=False)
        except msgspec.ValidationError as error:
            raise UsageError(*_explain(error)) from None
        return structs.replace(self, **{name: getattr(checked, name) for name in given})

    def with_preset(self, name: str | None) -> "Settings":
        if name is None:
            return self
        if name not in self.presets:
            known = f"Choose from: {', '.join(self.presets)}." if self.presets else f"Add [presets.{name}] there."
            raise UsageError(f"There is no preset {name!r} in {config_path()}.", known)
        return self.updated(**structs.asdict(self.presets[name]))

    def load_options(self) -> LoadOptions:
        """Those that hold for any model. `models.drafts.options_for` adds the draft model."""
        return LoadOptions(self.device or "auto", self.window, self.threads, self.shift, self.speculate, self.kernels)

    def saved_chat(self, chat_id: str, started: float) -> SavedChat:
        return SavedChat(chat_id, started, int(self.disk_cache_gb * 1e9))

    def request(self, messages: tuple[Message, ...], origin: Origin = "user") -> Request:
        """A request for `messages` as they are: the caller puts the system prompt among them."""
        return Request(
            messages,
            sampling=Sampling(**{name: getattr(self, name) for name in Sampling.__struct_fields__}),
            max_tokens=self.max_tokens,
            think=bool(self.think),
            think_budget=self.think_budget,
            truncation=self.truncation or "auto",
            origin=origin,
        )


def load_settings() -> Settings:
    """config.toml, under LOCALCHAT_<SETTING> variables."""
    settings = _read_config(config_path())
    for name in Settings.__struct_fields__:
        variable = f"LOCALCHAT_{name.upper()}"
        if name not in _TABLES and (value := os.environ.get(variable)):
            try:
                settings = settings.updated(**{name: value})
            except UsageError as error:
                raise UsageError(f"{variable}={value}: {error.cause}", error.hint) from None
    return settings


def _read_config(path: Path) -> Settings:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return Settings()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Fix or remove it.") from None
    if len(data) > MAX_CONFIG_BYTES:
        raise UsageError(f"{path} is over 1 MiB, too large for a settings file.", "Fix or remove it.")
    try:
        # Loading chardet takes 0.1 s, which every command would pay.
        source = (data.decode() if _PLAIN_ASCII.fullmatch(data) else decode(data)) + "\n"
    except UnreadableError as error:
        raise UsageError(f"Cannot read {path}: {error.cause}.", "Fix or remove it.") from None
    try:
        return _parse(source)
    except msgspec.ValidationError as error:
        cause, hint = _explain(error)
        raise UsageError(f"{path}, line {_line_of(error, source)}: {cause}", hint) from None
    except (ValueError, RecursionError) as error:
        hint = "Put text in quotes, and a Windows path in 'single' quotes."
        raise UsageError(f"{path} is not valid TOML: {_with_opening_line(str(error), source)}.", hint) from None


def _parse(source: str) -> Settings:
    import tomllib

    return msgspec.convert(tomllib.loads(source), Settings, strict=False)


def _with_opening_line(fault: str, source: str) -> str:
    """For a text or a list that is never closed, tomllib names the file's end. This names where it opens."""
    opener = '"""' if "Unterminated" in fault else "'''" if "'''" in fault else "'" if "'" in fault else "["
    line = source.count("\n", 0, source.rfind(opener)) + 1
    return fault.replace("at end of document", f"{opener} in line {line} is never closed")


def _line_of(fault: msgspec.ValidationError, source: str) -> int:
    """tomllib keeps no line numbers, so this finds the shortest start of the file that has the same fault."""

    def has_fault(end: int) -> bool:
        for closer in ("", '"""', "'''", "]"):  # the start may end inside a value
            try:
                _parse(source[:end] + closer)
            except ValueError as error:
                if str(error) == str(fault):
                    return True
        return False

    return bisect.bisect([line.end() for line in re.finditer("\n", source)], False, key=has_fault) + 1


def _explain(error: msgspec.ValidationError) -> tuple[str, str]:
    """A cause and a hint. They must stand alone: with a wrong setting, `localchat config` fails too."""
    if unknown := re.search("unknown field `(.*?)`", str(error)):
        if unknown[1] in Settings.__struct_fields__:
            return f"{unknown[1]!r} cannot be in a preset.", "Move it above the first [table]."
        return f"{unknown[1]!r} is not a setting.", f"Choose from: {', '.join(Settings.__struct_fields__)}."
    problem, _, place = str(error).replace("`", "").rpartition(" - at ")
    name = place.removesuffix("[...]").rpartition(".")[2]
    problem = problem.replace(" | null", "").replace("enum ", "").replace("object", "table")
    hint = f"Choose from: {', '.join(_CHOICES[name])}." if name in _CHOICES else "Change or remove it."
    return f"{name}: {problem[0].lower()}{problem[1:]}.", hint
