"""Hands the terminal to the user's editor, and takes it back."""

from collections.abc import Callable
from typing import TypeVar

from textual.app import App, SuspendNotSupported

from localchat.errors import InputError, UsageError

T = TypeVar("T")


def suspended(app: App[None], work: Callable[[], T], hint: str) -> T:
    """`hint` says what to do where the terminal cannot be handed over."""
    try:
        with app.suspend():
            try:
                return work()
            except (InputError, OSError) as error:  # one that left this block would leave the app suspended
                failure = error
    except SuspendNotSupported:
        raise UsageError("This terminal cannot hand over to an editor.", hint) from None
    raise failure
