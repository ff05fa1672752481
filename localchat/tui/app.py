"""The application: themes, keys, the clipboard, and ending without losing anything."""

import asyncio
import signal
import sys
import time
from collections.abc import Mapping
from typing import Any, ClassVar

from textual.app import App
from textual.binding import Binding, BindingType
from textual.notifications import SeverityLevel

from localchat.chats.records import Chat
from localchat.chats.store import ChatStore
from localchat.config import Settings
from localchat.errors import UsageError
from localchat.text import plural, printable
from localchat.threads import in_thread
from localchat.tui.actions import DEFAULT_KEYS, Keys, Perform
from localchat.tui.controller import Controller
from localchat.tui.desktop import copy_natively
from localchat.tui.screens.chat import ChatScreen
from localchat.tui.tasks import Tasks
from localchat.tui.themes import DARK, LIGHT, last_theme
from localchat.tui.widgets.prompt import PromptInput
from localchat.tui.widgets.sidebar import Sidebar
from localchat.tui.widgets.transcript import Transcript
from localchat.tui.workspace import Workspace

_AGAIN_SECONDS = 2.0
_READ_CHARS_PER_SECOND = 15


class ChatApp(App[None], inherit_bindings=False):
    TITLE = "localchat"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False  # ours lists the same actions as the help and the slash commands
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(DEFAULT_KEYS["quit"], "quit", priority=True, id="quit"),
        Binding("ctrl+c", "interrupt"),  # reached when there is no selection to copy
    ]

    def __init__(
        self,
        store: ChatStore,
        settings: Settings,
        chat: Chat | None = None,
        flags: Mapping[str, Any] | None = None,
        indexes: tuple[str, ...] | None = None,
        tools: tuple[str, ...] | None = None,
    ) -> None:
        super().__init__()
        self.animation_level = "none"  # frames cost the model CPU time
        self._keys = Keys(settings.keys)
        self._tasks = Tasks(self)
        # Here, so that a chat that cannot be read is reported before the screen is taken over.
        self._workspace = Workspace(
            store, settings, flags or {}, chat, self._tasks, lambda *change: self.controller.show_events(*change)
        )
        if indexes is not None:
            self._workspace.current.session.use_indexes(indexes)
        if tools is not None:
            self._workspace.current.session.use_tools(tools)
        self._interrupted_at = -_AGAIN_SECONDS
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        if settings.theme and settings.theme not in self.available_themes:
            raise UsageError(
                f"There is no theme {settings.theme!r}.", f"Choose from: {', '.join(self.available_themes)}."
            )
        wanted = settings.theme or last_theme()
        self.theme = wanted if wanted in self.available_themes else DARK.name

    def get_default_screen(self) -> ChatScreen:
        widgets = Sidebar(), Transcript(self._keys), PromptInput(self._keys)
        screen = ChatScreen(self._keys, *widgets)
        self.controller = Controller(self, self._keys, widgets, screen.show, self._workspace, self._tasks)
        return screen

    def on_mount(self) -> None:
        self.set_keymap(self._keys.remapped)
        self.controller.refresh()
        self.call_after_refresh(lambda: self._tasks.spawn(self.controller.start()))  # typing comes first
        if sys.platform != "win32" and not self.is_headless:  # so that `kill` leaves the terminal usable
            self._workspace.toolbox.close_on("SIGHUP")
            soon = asyncio.get_running_loop().call_soon_threadsafe  # its own handlers would hear an editor's Ctrl-C
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: soon(self.call_later, self.action_quit))

    def on_unmount(self) -> None:
        self._tasks.cancel_all()
        self._workspace.toolbox.close()

    def on_app_focus(self) -> None:
        self.controller.list_chats()  # another terminal may have added some

    def on_sidebar_list_wanted(self) -> None:
        self.controller.list_chats()

    def on_sidebar_chosen(self, event: Sidebar.Chosen) -> None:
        self.controller.open(event.hit)

    def on_prompt_input_submitted(self, event: PromptInput.Submitted) -> None:
        self.controller.submit(event.text)

    def on_text_area_changed(self, event: PromptInput.Changed) -> None:
        if isinstance(event.text_area, PromptInput):
            self.controller.composer.text_changed()

    def on_perform(self, event: Perform) -> None:
        self.controller.perform(event)

    def action_perform(self, action: str) -> None:
        self.controller.perform(Perform(action))

    def notify(
        self,
        message: str,
        *,
        title: str = "",
        severity: SeverityLevel = "information",
        timeout: float | None = None,
        markup: bool = False,
    ) -> None:
        """Always as text, and for long enough to read."""
        timeout = timeout or 2 + len(message) / _READ_CHARS_PER_SECOND
        super().notify(printable(message), title=title, severity=severity, timeout=timeout, markup=False)

    def copy_to_clipboard(self, text: str) -> None:
        """By OSC 52, which works over SSH, and natively. Pasted into a shell, control characters would be obeyed."""
        text = printable(text)
        super().copy_to_clipboard(text)
        if not self.is_headless:
            in_thread(copy_natively, text)
        self.notify(f"Copied {plural(len(text), 'character')}.")

    async def action_interrupt(self) -> None:
        if (chat := self._workspace.current).busy:
            chat.stop()
        elif time.monotonic() - self._interrupted_at < _AGAIN_SECONDS:
            await self.action_quit()
        else:
            self._interrupted_at = time.monotonic()
            self.notify("Press ctrl+c again to quit.", timeout=_AGAIN_SECONDS)

    async def action_quit(self) -> None:
        await self.controller.composer.save_all()
        self.exit()

    def _fatal_error(self) -> None:
        """The stock report prints every local variable, and so the user's chats."""
        from rich.traceback import Traceback

        self._exit_renderables.append(Traceback())
        self._close_messages_no_wait()
