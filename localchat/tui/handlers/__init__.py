"""What each action does. The handler of the action `retry` is `do_retry`, in one of these modules."""

from collections.abc import Callable, Coroutine
from importlib import import_module
from typing import TYPE_CHECKING, Any

from localchat.threads import in_thread
from localchat.tui.actions import Call

if TYPE_CHECKING:
    from localchat.tui.screens.chat import ChatScreen

Handler = Callable[["ChatScreen", Call], Coroutine[Any, Any, None]]
_MODULES = ("replies", "chats", "general", "model")  # imported on first use, to open the app sooner


def handler_for(action: str) -> Handler | None:
    found = (getattr(import_module(f"{__name__}.{module}"), f"do_{action}", None) for module in _MODULES)
    return next(filter(None, found), None) if action else None


async def argument_choices(screen: "ChatScreen") -> dict[str, list[str]]:
    """What completes the arguments of slash commands."""
    from localchat.tui.screens.models import usable_models
    from localchat.tui.screens.settings import OPTIONS

    return {
        "/model": [choice.value.name or "" for choice in await in_thread(usable_models)],
        "/preset": list(screen.library.defaults.presets),
        "/set": [f"{name} " for name in OPTIONS],
        "/theme": list(screen.app.available_themes),
    }
