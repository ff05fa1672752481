"""Why some bytes cannot be read, raised by code that does not know their name."""

from collections.abc import Iterator
from contextlib import contextmanager

from localchat.errors import InputError
from localchat.messages import MAX_INPUT_BYTES


class UnreadableError(Exception):
    def __init__(self, cause: str, hint: str) -> None:
        self.cause = cause
        self.hint = hint

    def about(self, name: str) -> InputError:
        return InputError(f"Cannot read {name}: {self.cause}.", self.hint)


def too_large(what: str = "it is") -> UnreadableError:
    return UnreadableError(f"{what} over the size limit of {MAX_INPUT_BYTES // 2**20} MiB", "Use a part of it.")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns an UnreadableError, or an error from the file system, into an InputError that names the input."""
    try:
        yield
    except UnreadableError as error:
        raise error.about(name) from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.", "Check the path and its permissions.") from None
