"""llama.cpp's C interface, set up once and kept quiet."""

from collections import deque
from typing import Any

import llama_cpp

_ERROR_LEVEL = 4
_errors: deque[str] = deque(maxlen=3)

lib: Any = llama_cpp


def _log(level: int, text: bytes, _data: object) -> None:
    if level == _ERROR_LEVEL:
        _errors.append(text.decode(errors="replace").strip().rstrip("."))


def take_errors() -> str:
    """The errors that llama.cpp has logged since the last call, as a clause: it returns only a null or a number."""
    text = "; ".join(_errors) or "llama.cpp gave no reason"
    _errors.clear()
    return text


_log_callback = lib.llama_log_callback(_log)  # must outlive every call into the library
lib.llama_log_set(_log_callback, None)
lib.llama_backend_init()
