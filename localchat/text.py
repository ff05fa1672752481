"""Small things that every front does to text."""

import re
from collections.abc import Iterable

# C0 and C1 controls but tab and newline, and the overrides that reorder what a terminal shows.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SURROGATES = re.compile("[\ud800-\udfff]")


def printable(text: str) -> str:
    """Text that a terminal can only show, never obey. Works one character at a time, so it works on streams."""
    return _CONTROLS.sub(_picture, well_formed(text))


def _picture(match: re.Match[str]) -> str:
    code = ord(match.group())
    if code == ord("\r"):
        return ""
    return chr(0x2400 + code) if code < 0x20 else "\ufffd"


def well_formed(text: str) -> str:
    """Replace lone surrogates, which undecodable arguments and some JSON hold, and UTF-8 cannot."""
    return text if text.isascii() else _SURROGATES.sub("\ufffd", text)


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max((len(run) + 1 for run in re.findall("`{3,}", text)), default=3)
    return "\n".join([fence + language, text.strip("\n"), fence])


def in_any_case(name: str, known: Iterable[str]) -> str | None:
    """The first known name that differs from `name` at most in case."""
    return next((each for each in known if each.casefold() == name.casefold()), None)


def tool_label(server: str, name: str) -> str:
    """As users see it, and as --allow matches it. A tool that a model made up has no server."""
    return f"{server}.{name}" if server else name


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def short_name(model_id: str) -> str:
    """Without its owner or folder."""
    return model_id if model_id.startswith("@") else re.split(r"[/\\]", model_id)[-1]


def human_size(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def human_time(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
