"""Parsers that misbehave, for the guard to run."""

import os
import threading
import time
from pathlib import Path


def pid(data):
    return str(os.getpid()), []


def hang(data):
    """Says which process it is in the file that `data` names."""
    if data:
        Path(data.decode()).write_text(str(os.getpid()))
    threading.Event().wait()


def meet(data):
    """Returns only when two are running at once."""
    (folder := Path(data.decode())).joinpath(str(os.getpid())).touch()
    while len(list(folder.iterdir())) < 2:
        time.sleep(0.01)
    return pid(data)


def crash(data):
    os._exit(139)


def fail(data):
    print("noise", flush=True)
    raise KeyError("part")
