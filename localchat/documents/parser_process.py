"""The child of guard.py: parses one file after another, and exits when its stdin closes."""

import os
import pickle
import pkgutil
import queue
import signal
import sys
import threading
from typing import Any, BinaryIO

from localchat.documents.errors import UnreadableError
from localchat.errors import first_line

_MAX_DEPTH = 20_000  # old web pages leave thousands of tags open


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C then ends it even inside native code
    sys.setrecursionlimit(_MAX_DEPTH)
    caller, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what libraries print must not reach the caller
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, loading a DLL waits for a pending read of stdin
    requests: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(caller, requests), daemon=True).start()
    reply: object = os.getpid()
    while True:
        pickle.dump(reply, replies)
        replies.flush()
        reply = _parse(*requests.get())


def _receive(caller: BinaryIO, requests: queue.SimpleQueue[tuple[Any, ...]]) -> None:
    """On a thread of its own, so that the caller's exit is noticed in the middle of a file."""
    try:
        while True:
            requests.put(pickle.load(caller))
    finally:
        os._exit(0)


def _parse(parser: str, *arguments: object) -> object:
    try:
        return pkgutil.resolve_name(parser)(*arguments)
    except UnreadableError as error:
        return error
    except ImportError as error:
        return UnreadableError(f"its parser cannot be loaded ({first_line(error)})", "Install localchat again.")
    except MemoryError:
        return UnreadableError("the machine ran out of memory", "Close other programs, or use a part of it.")
    except Exception as error:  # libraries raise every kind on damaged files
        return UnreadableError(f"it is damaged ({first_line(error)[:100]})", "Save or download it again.")


if __name__ == "__main__":
    _serve()
