"""Starting the service and its workers as processes of their own."""

import contextlib
import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

import msgspec

from localchat.config import folder
from localchat.errors import EngineError
from localchat.messages import Failure
from localchat.server.state import log_path, open_log
from localchat.server.timer import AwakeTimer

_START_SECONDS = 45.0  # longer than it waits for a silent holder of the lock


def python_module(name: str) -> list[str]:
    """-P keeps files in the working folder from shadowing modules."""
    return [sys.executable, "-P", "-m", name]


def detached(**variables: str) -> dict[str, Any]:
    """Popen arguments for a process that gets no Ctrl-C from the caller's terminal, and does not hold its folder.

    `variables` join its environment, unless the user has set them.
    """
    env = variables | dict(os.environ)
    if env.get("LOCALCHAT_HOME"):
        env["LOCALCHAT_HOME"] = str(folder("config"))
    if env.get("PYTHONPATH"):
        env["PYTHONPATH"] = os.pathsep.join(str(Path(part).absolute()) for part in env["PYTHONPATH"].split(os.pathsep))
    arguments: dict[str, Any] = {"env": env, "cwd": Path(sys.executable).anchor}
    if sys.platform == "win32":
        arguments["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
    else:
        arguments["start_new_session"] = True
    return arguments


class ServiceProcess:
    """One try at starting the background service. If another wins the race, this one ends quietly."""

    def __init__(self) -> None:
        with open_log("service") as log:
            self._process = subprocess.Popen(
                python_module("localchat.server"),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                **detached(),
            )
        self._output, self._age = b"", AwakeTimer()
        self._reaper = threading.Thread(target=self._reap, daemon=True)
        self._reaper.start()

    def _reap(self) -> None:
        self._output = self._process.communicate()[0]

    def running(self) -> bool:
        """Poll this while no service answers. Raises if the service could not start."""
        see_log = f"Try again, or see {log_path('service')}."
        if self._reaper.is_alive():
            if self._age.elapsed() < _START_SECONDS:
                return True
            self._process.kill()
            raise EngineError(f"The localchat service did not start within {_START_SECONDS:.0f} s.", see_log)
        if self._process.returncode:
            with contextlib.suppress(ValueError):
                raise msgspec.json.decode(self._output, type=Failure).as_error()
            raise EngineError("The localchat service ended as it started.", see_log)
        return False
