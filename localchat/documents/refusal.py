"""Why some bytes cannot be read, raised by code that does not know their name."""

from localchat.errors import InputError
from localchat.messages import MAX_INPUT_BYTES


class Refusal(Exception):
    def __init__(self, cause: str, advice: str) -> None:
        self.cause = cause
        self.advice = advice

    def about(self, name: str) -> InputError:
        return InputError(f"Cannot read {name}: {self.cause}. {self.advice}")


def too_large(what: str = "it is") -> Refusal:
    return Refusal(f"{what} over the size limit of {MAX_INPUT_BYTES // 2**20} MiB", "Give a part of it.")
