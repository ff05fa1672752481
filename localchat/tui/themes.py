"""The app's own two themes, and the one last chosen. Textual's are offered too."""

from contextlib import suppress

from textual.theme import Theme

from localchat.config import folder
from localchat.models.files import write_atomically

DARK = Theme(
    name="localchat-dark",
    primary="#6ea8fe",
    secondary="#4fc9c4",
    accent="#c58af9",
    success="#7fcf8a",
    warning="#f0b25f",
    error="#f2707d",
    foreground="#dde1ea",
    background="#12141c",
    surface="#1b1e2a",
    panel="#262b3b",
)
LIGHT = Theme(
    name="localchat-light",
    primary="#2563d9",
    secondary="#0b8f98",
    accent="#9340d6",
    success="#2a9148",
    warning="#c26a08",
    error="#d63347",
    foreground="#20242e",
    background="#fcfcfa",
    surface="#f0f1f3",
    panel="#e0e3e9",
    dark=False,
)


def last_theme() -> str:
    try:
        return (folder("state") / "theme").read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def remember_theme(name: str) -> None:
    with suppress(OSError):
        write_atomically(folder("state") / "theme", name.encode())
