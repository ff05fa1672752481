"""The scripted worker, which can be held as it starts or loads.

It renames a file `hold-PHASE` in the home to `held`, and waits until that is removed.
"""

import time

from localchat.backends import loading
from localchat.config import folder
from localchat.engine.worker import main
from tests.scripted import plug_in


def hold(phase):
    asked, held = folder("config") / f"hold-{phase}", folder("config") / "held"
    if asked.exists():
        asked.rename(held)
        while held.exists():
            time.sleep(0.01)


def open_late(*arguments):
    hold("loading")
    return open_backend(*arguments)


if __name__ == "__main__":
    hold("starting")
    plug_in()
    open_backend, loading.open_backend = loading.open_backend, open_late
    main()
