"""llama.cpp's C interface, set up once and kept quiet."""

import importlib
from collections import deque
from typing import Any

from localchat.backends.builds import INSTALL_GGUF
from localchat.backends.gguf.cuda_runtime import load_cuda_runtime
from localchat.errors import ModelError, first_line

_ERROR_LEVEL = 4
_errors: deque[str] = deque(maxlen=3)


def _import() -> Any:
    try:
        return importlib.import_module("llama_cpp")
    except RuntimeError:  # only then, as a build that was compiled here has to keep its own toolkit's libraries
        load_cuda_runtime()
        return importlib.import_module("llama_cpp")


def _log(level: int, text: bytes, _data: object) -> None:
    if level == _ERROR_LEVEL:
        _errors.append(text.decode(errors="replace").strip().rstrip("."))


def take_errors(default: str = "llama.cpp gave no reason") -> str:
    """The errors that llama.cpp has logged since the last call, as a clause: it returns only a null or a number."""
    text = "; ".join(_errors) or default
    _errors.clear()
    return text


try:
    lib: Any = _import()
except (RuntimeError, OSError) as error:
    _cause = first_line(error).rpartition("': ")[2]  # after the path of libllama, which is rarely the one at fault
    raise ModelError(f"llama.cpp does not load: {_cause}.", f"Replace it with:\n  {INSTALL_GGUF}") from error
log_callback = lib.llama_log_callback(_log)  # must outlive every call into the library
lib.llama_log_set(log_callback, None)
lib.llama_backend_init()
