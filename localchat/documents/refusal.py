"""Why some bytes cannot be read, raised by code that does not know their name."""

from collections.abc import Iterator
from contextlib import contextmanager

from localchat.errors import InputError
from localchat.messages import MAX_INPUT_BYTES


class UnreadableError(Exception):
    def __init__(self, cause: str, advice: str) -> None:
        self.cause = cause
        self.advice = advice

    def about(self, name: str) -> InputError:
        return InputError(f"Cannot read {name}: {self.cause}.", f"{self.advice}")


def too_large(what: str = "it is") -> UnreadableError:
    return UnreadableError(f"{what} over the size limit of {MAX_INPUT_BYTES // 2**20} MiB", "Give a part of it.")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Gives the name to a refusal, or to an error from the file system."""
    try:
        yield
    except UnreadableError as refusal:
        raise refusal.about(name) from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.", "Check the path and its permissions.") from None
