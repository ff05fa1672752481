"""The real worker, but opening a model on our kernels ends the process, as a wrong instruction would."""

import os

from localchat.backends import loading
from localchat.engine.worker import main

if __name__ == "__main__":
    open_backend = loading.open_backend
    loading.open_backend = lambda *given: os.abort() if given[1].kernels else open_backend(*given)
    main()
