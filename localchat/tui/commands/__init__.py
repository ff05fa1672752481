"""What each action does. The handler of the action `retry` is the method `do_retry`."""

from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from localchat.tui.actions import Perform
from localchat.tui.commands.chats import ChatCommands
from localchat.tui.commands.general import GeneralCommands
from localchat.tui.commands.indexes import IndexCommands
from localchat.tui.commands.messages import MessageCommands
from localchat.tui.commands.models import ModelCommands
from localchat.tui.commands.rewrites import RewriteCommands
from localchat.tui.commands.sources import SourceCommands
from localchat.tui.commands.tools import ToolCommands

__all__ = [
    "ChatCommands",
    "Commands",
    "GeneralCommands",
    "IndexCommands",
    "MessageCommands",
    "ModelCommands",
    "RewriteCommands",
    "SourceCommands",
    "ToolCommands",
]


class Commands(NamedTuple):
    messages: MessageCommands
    chats: ChatCommands
    models: ModelCommands
    sources: SourceCommands
    indexes: IndexCommands
    tools: ToolCommands
    rewrites: RewriteCommands
    general: GeneralCommands

    def handler(self, action: str) -> Callable[[Perform], Coroutine[Any, Any, None]] | None:
        return next(filter(None, (getattr(group, f"do_{action}", None) for group in self)), None)
