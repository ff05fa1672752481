"""Which settings a chat saves. They go over config.toml and the environment, and under a command's flags."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from localchat.chats.records import chat_settings
from localchat.config import Preset, Settings
from localchat.errors import UsageError

OPTIONS = [name for name in Preset.__struct_fields__ if name not in ("model", "system")]
_FOR_ONE_TURN = ("max_tokens", "seed", "device", "threads")


def layered(defaults: Settings, *layers: Preset) -> Settings:
    for layer in layers:
        defaults = defaults.updated(**structs.asdict(chat_settings(layer)))
    return defaults


def for_new_chat(defaults: Settings) -> Preset:
    return structs.replace(chat_settings(defaults), device=None, threads=None)  # these belong to the machine


def for_one_turn(defaults: Settings, saved: Preset, flags: Preset) -> tuple[Preset, Preset]:
    """What the chat saves after a turn with these flags, and what holds for that turn alone."""
    settings = chat_settings(layered(defaults, saved, flags))
    return structs.replace(settings, **_picked(saved)), Preset(**_picked(flags))


def _picked(settings: Preset) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in _FOR_ONE_TURN}


def with_flags(saved: Preset, flags: Mapping[str, Any]) -> Preset:
    """For flags that are among the defaults already, so that they need only replace what the chat has saved."""
    return structs.replace(saved, **{name: value for name, value in flags.items() if getattr(saved, name) is not None})


def with_preset(saved: Preset, defaults: Settings, name: str) -> Preset:
    return chat_settings(structs.replace(defaults, **structs.asdict(saved)).with_preset(name))


def with_options(saved: Preset, typed: Mapping[str, str]) -> Preset:
    """An empty value, or "default", unsets its option."""
    if unknown := [name for name in typed if name not in OPTIONS]:
        raise UsageError(f"{unknown[0]!r} is not an option of a chat.", f"Choose from: {', '.join(OPTIONS)}.")
    given = {name: value.strip() for name, value in typed.items() if value.strip() not in ("", "default")}
    checked = Settings().updated(**given)
    return structs.replace(saved, **{name: getattr(checked, name) for name in typed})
