"""The main screen: lays out the parts, keeps them in step with the open chat, and hands actions to their handlers."""

import asyncio
from collections.abc import Coroutine
from typing import Any, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import Screen

from localchat.chats.records import Hit
from localchat.errors import LocalchatError, ModelNotFoundError, UsageError
from localchat.threads import in_thread
from localchat.tui.actions import HINTS, Call, Keys, parse_command, screen_bindings
from localchat.tui.conversation import Conversation
from localchat.tui.download import Download
from localchat.tui.handlers import argument_choices, handler_for
from localchat.tui.library import Library
from localchat.tui.render.lines import dotted, plain
from localchat.tui.render.status import hints, host_of, progress_line
from localchat.tui.widgets.bars import Bar, StatusBar
from localchat.tui.widgets.prompt import PromptInput, Suggestions
from localchat.tui.widgets.sidebar import Sidebar
from localchat.tui.widgets.transcript import Transcript
from localchat.tui.writer import Writer

_WIDE = 110  # columns, from which the sidebar stays open
_LISTED_CHATS = 200  # the search reaches the rest
_WIND_UP_SECONDS = 2.0


class ChatScreen(Screen[None]):
    AUTO_FOCUS = "PromptInput"
    BINDINGS: ClassVar[list[BindingType]] = [
        *screen_bindings(),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
    ]

    def __init__(self, library: Library, conversation: Conversation, keys: Keys) -> None:
        super().__init__()
        self.library, self.conversation, self.keys = library, conversation, keys
        self.download: Download | None = None
        self.sidebar_wanted = True  # where there is room
        self.suggestions = Suggestions()
        self.prompt = PromptInput(keys, self.suggestions)
        self.transcript = Transcript(keys, conversation)
        self.sidebar = Sidebar()
        self.writer = Writer(self)
        self._status = StatusBar()
        self._download_bar, self._hints = Bar("download"), Bar("hints")
        self._prompt_title = Content()
        self._tasks: set[asyncio.Task[None]] = set()
        self._latest: dict[str, asyncio.Task[None]] = {}

    def compose(self) -> ComposeResult:
        with Horizontal():
            yield self.sidebar
            with Vertical():
                yield from (self.transcript, self.suggestions, self._download_bar, self.prompt)
        yield from (self._status, self._hints)

    def on_mount(self) -> None:
        self._place_sidebar()
        self._watch_conversation()
        self.call_after_refresh(lambda: self.spawn(self._start()))  # typing comes first

    async def _start(self) -> None:
        await self.writer.load_draft()
        self.prompt.sent[:0] = await in_thread(self.library.store.prompts)
        self.list_chats()
        first_run = False
        try:
            await self.conversation.find_model()
        except LocalchatError as error:  # warming up shows any other
            first_run = isinstance(error, ModelNotFoundError) and not self.conversation.settings.model
        if first_run:
            self.action_perform("model")
        else:
            self.warm_up()
        await self.refresh_choices()

    async def refresh_choices(self) -> None:
        self.prompt.choices = await argument_choices(self)

    def spawn(self, work: Coroutine[Any, Any, None], replacing: str = "") -> None:
        """Run work beside the typing. Its error is shown. With `replacing`, earlier work of that name is cancelled."""
        if replacing in self._latest:
            self._latest[replacing].cancel()
        task = asyncio.create_task(work)
        task.add_done_callback(self._finished)
        self._tasks.add(task)
        if replacing:
            self._latest[replacing] = task

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, LocalchatError | OSError):
            self.notify(str(error), severity="error")
        elif error:
            self.app.call_later(task.result)  # a bug: let the app report it

    def on_unmount(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def wind_up(self) -> None:
        """Save the replies so far, and the draft."""
        replying = list(self.library.replying)
        for conversation in replying:
            conversation.stop()
        if turns := [conversation.turns for conversation in replying if conversation.turns]:
            await asyncio.wait(turns, timeout=_WIND_UP_SECONDS)
        await self.writer.save_draft()

    async def open(self, conversation: Conversation) -> None:
        if self.writer.editing:
            self.writer.edit(None)
        await self.writer.save_draft()
        self.conversation.on_change = lambda: None
        self.conversation = conversation
        self.writer.forget_files()
        self.prompt.set_text("")
        self.transcript.open(conversation)
        self._watch_conversation()
        self.prompt.focus()
        self.list_chats()
        self.warm_up()
        await self.writer.load_draft()

    def _watch_conversation(self) -> None:
        self.conversation.on_change, self.conversation.on_notice = self.show, self.notify
        self.show()

    def warm_up(self) -> None:
        self.spawn(self.conversation.warm_up(self.writer.attached), replacing="warm-up")

    def list_chats(self) -> None:
        if self.sidebar.display:
            self.spawn(self._list_chats(), replacing="list")

    async def _list_chats(self) -> None:
        store = self.library.store
        if query := self.sidebar.search.value.strip():
            hits = await in_thread(store.search, query)
        else:
            hits = [Hit(chat, None, "") for chat in await in_thread(store.chats, _LISTED_CHATS)]
        self.sidebar.show(hits, self.conversation.id)

    def show(self) -> None:
        """Bring every part up to date. A part that has not changed is not drawn again."""
        if not self.is_attached:
            return
        conversation, download = self.conversation, self.download
        self.transcript.show()
        self._status.describe(conversation)
        self._download_bar.display = download is not None
        if download:
            cancel = hints([(self.keys.label("stop"), "cancel", "stop")], self.size.width)
            self._download_bar.show(progress_line(download.pace, 16), cancel)
        title = dotted(
            [plain("Editing, as a new branch" * bool(self.writer.editing), "$text-accent"), self.writer.files]
        )
        if not title.is_same(self._prompt_title):
            self.prompt.border_title = self._prompt_title = title
        self.prompt.set_class(bool(host_of(conversation.model)), "remote")
        self._show_hints()

    def _show_hints(self) -> None:
        if self.sidebar.has_focus_within:
            mode = "list" if self.sidebar.rows.has_focus else "search"
        elif self.transcript.has_focus:
            mode = "messages"
        else:
            mode = "replying" if self.conversation.busy else "editing" if self.writer.editing else "typing"
        entries = ((self.keys.label(name) or name, label, name.removeprefix("turn_")) for name, label in HINTS[mode])
        self._hints.show(hints(entries, self.size.width - 3))

    def _place_sidebar(self) -> None:
        """On a narrow screen it is open only while it has the focus."""
        narrow = self.app.size.width < _WIDE
        self.show_sidebar(self.sidebar.has_focus_within or (self.sidebar_wanted and not narrow))

    def show_sidebar(self, shown: bool) -> None:
        if shown != self.sidebar.display:
            self.sidebar.display = shown
            self.list_chats()

    def on_resize(self) -> None:
        self._place_sidebar()
        self._show_hints()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if event.widget is not self.transcript:
            self.transcript.select(None)
        self._place_sidebar()
        self._show_hints()

    def action_page(self, direction: int) -> None:
        self.transcript.scroll_relative(y=direction * max(self.transcript.size.height - 2, 1), immediate=True)

    def action_perform(self, action: str, argument: str = "", at: int | None = None) -> None:
        if handler := handler_for(action):
            self.spawn(handler(self, Call(argument, self.transcript.selected if at is None else at)))

    def on_click(self, event: events.Click) -> None:
        self.action_perform(event.style.meta.get("action", ""))

    def on_transcript_pressed(self, event: Transcript.Pressed) -> None:
        self.action_perform(event.action, event.argument, event.at)

    def on_prompt_input_submitted(self, event: PromptInput.Submitted) -> None:
        try:
            command = parse_command(event.text)
            if not (command or self.conversation.model) and self.download:
                raise UsageError("The model is still downloading.", "Your message is kept: send it when that ends.")
        except UsageError as error:
            self.prompt.set_text(event.text)
            self.notify(str(error), severity="warning")
            return
        if command:
            self.action_perform(command[0].id, command[1])
        else:
            self.transcript.follow()
            self.spawn(self.writer.send(event.text))

    def on_text_area_changed(self) -> None:
        self.writer.typed()

    def on_input_changed(self) -> None:
        self.list_chats()

    def on_option_list_option_selected(self) -> None:
        self.prompt.accept()

    def on_sidebar_chosen(self, event: Sidebar.Chosen) -> None:
        from localchat.tui.handlers.chats import open_hit

        self.spawn(open_hit(self, event.hit))
