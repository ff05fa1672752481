"""Reads JSON that has no published schema, where any field may be missing, null, or of another type than last year."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from localchat.text import well_formed
from localchat.wire.fields import Json

_LAST_SECOND = 2**34  # as in `records.Time`


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    """A lone value is a list of one."""
    return value if isinstance(value, list) else [] if value is None else [value]


def as_objects(value: Any) -> list[Json]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def as_text(value: Any) -> str:
    return well_formed(str(value)) if isinstance(value, str | int | float) else ""


def first_text(fields: Json, *names: str) -> str:
    return next((text for name in names if (text := as_text(fields.get(name)))), "")


def as_time(value: Any) -> float | None:
    """Seconds since 1970, from ISO 8601 or from a count of seconds, milliseconds, microseconds or nanoseconds."""
    seconds = 0.0
    try:
        seconds = float(value)
    except (TypeError, OverflowError):
        return None
    except ValueError:
        with suppress(ValueError):
            moment = datetime.fromisoformat(value.strip())
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            return seconds if 0 < seconds <= _LAST_SECOND else None
    return next((seconds / unit for unit in (1, 1e3, 1e6, 1e9) if 0 < seconds / unit <= _LAST_SECOND), None)


def message_objects(value: Any) -> dict[str, Json]:
    """A chat's messages, by their key in an object or their place in a list. Here a wrong type would lose text."""
    pairs = value.items() if isinstance(value, dict) else enumerate(as_list(value))
    found = {well_formed(str(key)): message for key, message in pairs if message is not None}
    if not all(isinstance(message, dict) for message in found.values()):
        raise ValueError("a message is not a JSON object")
    return found
