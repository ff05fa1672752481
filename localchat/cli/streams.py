"""The standard streams, made to behave alike on every system."""

import errno
import io
import os
import sys
from typing import TextIO

_VIRTUAL_TERMINAL_PROCESSING = 4


def prepare_streams() -> None:
    """A closed one becomes the null device. Pipes and files get UTF-8 and Unix line ends, a line at a time."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace", line_buffering=True)
            if not stream.isatty():
                stream.reconfigure(encoding="utf-8", errors="replace", newline="\n")


def is_screen(stream: TextIO) -> bool:
    """Whether it obeys escape codes. A Windows console has to be asked to, and NUL passes for a terminal there."""
    if not stream.isatty() or os.environ.get("TERM") == "dumb":
        return False
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        kernel, handle = ctypes.windll.kernel32, ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))
        mode = ctypes.c_ulong()
        return bool(
            kernel.GetConsoleMode(handle, ctypes.byref(mode))
            and kernel.SetConsoleMode(handle, mode.value | _VIRTUAL_TERMINAL_PROCESSING)
        )
    return True


def interactive() -> bool:
    """Whether a person can be asked a question."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def drop_typeahead() -> None:
    """Before a question whose answer must follow what has just been shown."""
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def reader_left(error: OSError) -> bool:
    """Windows reports a write to a closed pipe as an invalid argument."""
    on_windows = sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename
    return on_windows or isinstance(error, BrokenPipeError)
