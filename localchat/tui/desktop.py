"""Other programs on this machine: the clipboard and the user's editor. These calls block."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from localchat.errors import InputError

_COPY_SECONDS = 3


def shell_words(line: str) -> list[str]:
    """As this system's shell would split it. Raises ValueError for an open quote."""
    return [word.strip('"') for word in shlex.split(line, posix=sys.platform != "win32")]


def copy_natively(text: str) -> None:
    """Copy by whatever this machine has, for terminals that ignore OSC 52."""
    for command, encoding in _copiers():
        _pipe(command, text.encode(encoding))


def _copiers() -> list[tuple[list[str], str]]:
    desktops = [
        (sys.platform == "darwin", ["pbcopy"], "utf-8"),
        (sys.platform == "win32" or "WSL_DISTRO_NAME" in os.environ, ["clip.exe"], "utf-16-le"),  # it keeps a BOM
        ("WAYLAND_DISPLAY" in os.environ, ["wl-copy"], "utf-8"),
        ("DISPLAY" in os.environ, ["xclip", "-selection", "clipboard"], "utf-8"),
        ("DISPLAY" in os.environ, ["xsel", "--clipboard", "--input"], "utf-8"),
    ]
    found = [(command, encoding) for here, command, encoding in desktops if here and shutil.which(command[0])][:1]
    if "TMUX" in os.environ:
        # tmux drops a program's OSC 52 by default, but with -w sends its own to the outer terminal, over SSH too.
        found.append((["tmux", "load-buffer", "-w", "-"], "utf-8"))
    return found


def _pipe(command: list[str], data: bytes) -> None:
    quiet = subprocess.DEVNULL
    env = {**os.environ, "LC_CTYPE": "UTF-8"} if command[0] == "pbcopy" else None  # it reads in the locale's encoding
    with suppress(OSError, subprocess.SubprocessError):
        subprocess.run(command, input=data, stdout=quiet, stderr=quiet, env=env, timeout=_COPY_SECONDS)


def edit_in_editor(text: str) -> str:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or ("notepad" if sys.platform == "win32" else "vi")
    with tempfile.TemporaryDirectory(prefix="localchat-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "message.md")
        path.write_text(text, encoding="utf-8")
        try:
            status = _run_editor(editor, path)
            edited = path.read_text(encoding="utf-8-sig", errors="replace")
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot edit with {editor!r}: {error}.", "Set $EDITOR to your editor.") from None
    if status:
        raise InputError(
            f"{editor} ended with status {status}, so the message is unchanged.",
            "Try again, or set $EDITOR to another editor.",
        )
    return edited.rstrip("\n")


def _run_editor(editor: str, path: Path) -> int:
    program, *options = [editor] if shutil.which(editor) else shell_words(editor)
    before = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the editor's, which would inherit SIG_IGN
    try:
        return subprocess.call([shutil.which(program) or program, *options, path])  # Windows finds no .cmd by itself
    finally:
        signal.signal(signal.SIGINT, before)
