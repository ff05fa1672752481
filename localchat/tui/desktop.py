"""Other programs on this machine: the clipboard, the user's editor and the system's opener. These calls block."""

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
from localchat.threads import start_thread

_COPY_SECONDS = 3
_OPEN_SECONDS = 3  # after which the opener is taken to have worked: some last as long as the viewer does
# How editors take a line. Any other gets only the path, since it might take "+12" for a file to create.
_AT_LINE = {
    **dict.fromkeys(("vi", "vim", "nvim", "nano", "emacs", "emacsclient", "micro", "kak", "gedit"), "+{line} {path}"),
    **dict.fromkeys(("code", "codium", "cursor"), "--goto {path}:{line}"),
    **dict.fromkeys(("subl", "zed", "hx"), "{path}:{line}"),
}
_SPECIAL_TO_CMD = frozenset('&|<>^%!"')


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
    editor = _editor()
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


def show_in_editor(path: Path, line: int | None) -> None:
    editor = _editor()
    try:
        status = _run_editor(editor, path, line)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot open {path} with {editor!r}: {error}.", "Set $EDITOR to your editor.") from None
    if status:
        raise InputError(f"{editor} ended with status {status}.", "Try again, or set $EDITOR to another editor.")


def _editor() -> str:
    return os.environ.get("VISUAL") or os.environ.get("EDITOR") or ("notepad" if sys.platform == "win32" else "vi")


def _run_editor(editor: str, path: Path, line: int | None = None) -> int:
    program, *options = [editor] if shutil.which(editor) else shell_words(editor)
    form = _AT_LINE.get(Path(program).stem.lower(), "{path}") if line else "{path}"
    options += [word.format(path=path, line=line) for word in form.split()]
    program = shutil.which(program) or program  # Windows finds no .cmd by itself
    if program.lower().endswith((".cmd", ".bat")) and not _SPECIAL_TO_CMD.isdisjoint(str(path)):
        raise ValueError("it is a batch file, and would take part of that path for a command")
    before = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the editor's, which would inherit SIG_IGN
    try:
        return subprocess.call([program, *options])
    finally:
        signal.signal(signal.SIGINT, before)


def has_opener() -> bool:
    return sys.platform == "win32" or _opener() is not None


def _opener() -> str | None:
    if sys.platform == "darwin":
        return "open"
    # With no desktop, xdg-open would start a program that wants this terminal.
    return shutil.which("xdg-open") if {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys() else None


def open_document(path: Path) -> None:
    """In the program that the system has for it. That would also run a script, so the caller checks what it is."""
    if sys.platform == "win32":
        os.startfile(path)
        return
    quiet, opener = subprocess.DEVNULL, _opener() or "xdg-open"
    process = subprocess.Popen([opener, path], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    with suppress(TimeoutError):
        if start_thread(process.wait).result(_OPEN_SECONDS):
            raise InputError(f"The system could not open {path}.", "Install a program for that kind of file.")
