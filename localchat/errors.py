"""The one family of errors that users see. Each has a cause and a hint."""

import re

# torch and llama.cpp report it only in words, which differ from driver to driver.
_OUT_OF_MEMORY = (
    r"out ?of ?(device|host)? ?memory|(not enough|insufficient) memory|bad_alloc|alloc_failed|mmap failed"
    r"|(cannot|can't|failed to|unable to) (allocate|mmap|start new thread)|cannot make a context window"
)


class LocalchatError(Exception):
    """`cause` says what happened and `hint` what to do next, each in whole sentences.

    A caller that knows better replaces the hint: it never takes the text apart.
    `code` carries the kind of error between processes and onto the wire.
    """

    code = "error"
    exit_status = 1

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(cause, hint)
        self.cause, self.hint = cause, hint

    def __str__(self) -> str:
        return f"{self.cause} {self.hint}" if self.hint else self.cause


class UsageError(LocalchatError):
    """A request, flag or setting is wrong."""

    code = "invalid_request"
    exit_status = 2


class InputError(LocalchatError):
    """A file or stream cannot be read as text, or is past a limit."""

    code = "invalid_input"


class ContextLengthError(LocalchatError):
    """A prompt does not fit the context window and may not be cut."""

    code = "context_length_exceeded"


class ModelNotFoundError(LocalchatError):
    code = "model_not_found"


class ModelError(LocalchatError):
    """A model cannot be fetched, converted or loaded."""

    code = "model_error"


class EngineError(LocalchatError):
    """The service or a worker failed. The same request may work when sent again."""

    code = "engine_error"


class BusyError(LocalchatError):
    code = "busy"


class StorageError(LocalchatError):
    """What localchat keeps on disk cannot be read or written."""

    code = "storage_error"


def error_from_code(code: str, cause: str, hint: str = "") -> LocalchatError:
    kinds = {kind.code: kind for kind in LocalchatError.__subclasses__()}
    return kinds.get(code, LocalchatError)(cause, hint)


def first_line(error: Exception) -> str:
    """Of a library's error, as a clause. One of ours has its `cause`."""
    return str(error).strip().partition("\n")[0].rstrip(". ") or type(error).__name__


def cause_of(error: Exception) -> str:
    """What happened, ending in a full stop, whether the error is ours or a library's."""
    return error.cause if isinstance(error, LocalchatError) else f"{first_line(error)}."


def ran_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or re.search(_OUT_OF_MEMORY, str(error), re.IGNORECASE) is not None
