"""Sources, as a terminal shows them."""

from collections.abc import Iterable
from pathlib import Path

from localchat.messages import Source


def short_path(name: str) -> str:
    """From the current folder, if it is in there."""
    try:
        return str(Path(name).relative_to(Path.cwd()))
    except (ValueError, OSError):  # it is elsewhere, or the current folder is gone
        return name


def label(source: Source) -> str:
    return " ".join(
        (source.name if source.chat_id else short_path(source.name) if source.name else "this chat").split()
    )


def describe_sources(sources: Iterable[Source]) -> str:
    """A line for each file or chat, the best first."""
    places: dict[str, dict[str, None]] = {}
    for source in sources:
        places.setdefault(label(source), {})[source.location] = None
    return "\n".join(["Sources:", *(f"  {name}: {', '.join(locations)}" for name, locations in places.items())])
