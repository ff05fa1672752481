"""The clipboard and the user's editor. These calls block."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from localchat.errors import InputError

_COPY_SECONDS = 3


def copy_natively(text: str) -> bool:
    """Copy by whatever this machine has, for terminals that ignore OSC 52. Says whether anything took it."""
    return any([_pipe(command, text.encode(encoding)) for command, encoding in _copiers()])  # noqa: C419


def _copiers() -> list[tuple[list[str], str]]:
    desktops = [
        (sys.platform == "darwin", ["pbcopy"], "utf-8"),
        (sys.platform == "win32" or "WSL_DISTRO_NAME" in os.environ, ["clip.exe"], "utf-16"),
        ("WAYLAND_DISPLAY" in os.environ, ["wl-copy"], "utf-8"),
        ("DISPLAY" in os.environ, ["xclip", "-selection", "clipboard"], "utf-8"),
        ("DISPLAY" in os.environ, ["xsel", "--clipboard", "--input"], "utf-8"),
    ]
    found = [(command, encoding) for here, command, encoding in desktops if here and shutil.which(command[0])][:1]
    if "TMUX" in os.environ:
        # tmux drops a program's OSC 52 by default, but with -w sends its own to the outer terminal, over SSH too.
        found.append((["tmux", "load-buffer", "-w", "-"], "utf-8"))
    return found


def _pipe(command: list[str], data: bytes) -> bool:
    quiet = subprocess.DEVNULL
    env = {**os.environ, "LC_CTYPE": "UTF-8"} if command[0] == "pbcopy" else None  # it reads in the locale's encoding
    try:
        subprocess.run(command, input=data, stdout=quiet, stderr=quiet, env=env, timeout=_COPY_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        return False
    return True


def edit_in_editor(text: str) -> str:
    windows = sys.platform == "win32"
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or ("notepad" if windows else "vi")
    with tempfile.TemporaryDirectory(prefix="localchat-") as folder:
        path = Path(folder, "message.md")
        path.write_text(text, encoding="utf-8")
        try:
            status = subprocess.call(f'{editor} "{path}"' if windows else [*shlex.split(editor), str(path)])
            edited = path.read_text(encoding="utf-8-sig", errors="replace")
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot edit with {editor!r}: {error}. Set $EDITOR to your editor.") from None
    if status:
        raise InputError(f"{editor} ended with status {status}, so the message is unchanged.")
    return edited.rstrip("\n")
