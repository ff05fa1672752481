"""Joins the widgets to the open chats: messages from widgets become commands, and changes become a view."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from textual.app import App

from localchat.chats.records import Hit, SavedMessage
from localchat.errors import LocalchatError, ModelNotFoundError, UsageError
from localchat.messages import Done, Notice
from localchat.session.call_events import ApprovalWanted
from localchat.session.turn import Accepted, TurnEvent
from localchat.threads import in_thread
from localchat.tui.actions import Keys, Perform, parse_command
from localchat.tui.composer import Composer
from localchat.tui.download import Downloader
from localchat.tui.open_chat import OpenChat
from localchat.tui.sources import Titles, read_titles
from localchat.tui.tasks import Tasks
from localchat.tui.view import ChatView
from localchat.tui.widgets.prompt import PromptInput
from localchat.tui.widgets.sidebar import Sidebar
from localchat.tui.widgets.transcript import Transcript
from localchat.tui.workspace import Workspace

if TYPE_CHECKING:
    from localchat.tui.commands import Commands

_LISTED_CHATS = 200  # the search reaches the rest


class Controller:
    def __init__(
        self,
        app: App[None],
        keys: Keys,
        widgets: tuple[Sidebar, Transcript, PromptInput],
        show: Callable[[ChatView], None],
        workspace: Workspace,
        tasks: Tasks,
    ) -> None:
        self._app, self._keys, self._show = app, keys, show
        self._sidebar, self._transcript, self._prompt = widgets
        self.workspace, self.tasks = workspace, tasks
        self.composer = Composer(self._prompt, workspace, tasks)
        self._downloader = Downloader(self.refresh, app.notify)
        self._titles: Titles = {}
        self._titled: list[SavedMessage] = []  # the branch that they were looked up for

    @cached_property
    def _commands(self) -> "Commands":
        """Imported after the first frame, so that the app opens sooner."""
        from localchat.tui import commands

        app, keys, workspace, composer = self._app, self._keys, self.workspace, self.composer
        sidebar, transcript, prompt = self._sidebar, self._transcript, self._prompt
        chats = commands.ChatCommands(app, workspace, composer, sidebar, transcript, prompt)
        return commands.Commands(
            commands.MessageCommands(app, keys, workspace, composer, transcript),
            chats,
            commands.ModelCommands(app, keys, workspace, self._downloader, prompt),
            commands.SourceCommands(app, workspace, chats, transcript),
            commands.IndexCommands(app, workspace),
            commands.ToolCommands(app, workspace),
            commands.RewriteCommands(app, workspace),
            commands.GeneralCommands(app, keys, workspace, composer, self._downloader, sidebar, transcript, prompt),
        )

    async def start(self) -> None:
        await self.composer.load_draft()
        self._prompt.sent[:0] = await in_thread(self.workspace.store.prompts)
        self.list_chats()
        await self.composer.remove_pasted()
        session, first_run = self.workspace.current.session, False
        try:
            await in_thread(session.find_model)
        except LocalchatError as error:  # warming up shows any other
            first_run = isinstance(error, ModelNotFoundError) and not session.settings.model
        if first_run:
            self.perform(Perform("model"))
        else:
            self.workspace.warm_up()
        await self._commands.models.refresh_completions()

    def refresh(self) -> None:
        chat, composer = self.workspace.current, self.composer
        if self._prompt.is_attached:
            if chat.state.branch is not self._titled:
                self._look_up_titles()
            if call := chat.take_approval():
                self.tasks.spawn(self._commands.tools.approve(chat, call))
            self._show(
                ChatView(
                    key=chat,
                    state=chat.state,
                    settings=chat.session.settings,
                    busy=chat.busy,
                    queued=tuple(chat.queued),
                    progress=chat.progress,
                    activity=chat.activity,
                    download=self._downloader.progress,
                    embedded=chat.embedded,
                    titles=self._titles,
                    waiting=sum(other.waits_unseen for other in self.workspace.replying),
                    editing=bool(composer.editing),
                    prompt_title=composer.title,
                    image_data=chat.session.image_data,
                )
            )

    def show_events(self, chat: OpenChat, events: Sequence[TurnEvent]) -> None:
        for event in events:
            match event:
                case Notice(text) if not event.detail:  # the service's log has the details
                    self._app.notify(text)
                case ApprovalWanted() if chat is not self.workspace.current:
                    title = chat.state.chat.title if chat.state.chat else ""
                    self._app.notify(f"The chat “{title}” wants to run a tool. Open it to answer.")
                    self.refresh()
                case Accepted(text, _, warnings):
                    self.tasks.spawn(self.composer.sent(chat, text))
                    for warning in warnings:
                        self._app.notify(warning, severity="warning")
            if isinstance(event, Accepted | Done):
                self.list_chats()
        if chat is self.workspace.current:
            self.refresh()

    def submit(self, text: str) -> None:
        try:
            command = parse_command(text)
            if not (command or self.workspace.current.state.model) and self._downloader.progress:
                raise UsageError("The model is still downloading.", "Your message is kept: send it when that ends.")
        except UsageError as error:
            self._prompt.set_text(text)
            self._app.notify(str(error), severity="warning")
            return
        if command:
            self.perform(command)
        else:
            self._transcript.follow()
            self.tasks.spawn(self.composer.send(text))

    def perform(self, command: Perform) -> None:
        if command.at is None:
            command.at = self._transcript.selected
        if handler := self._commands.handler(command.action):
            self.tasks.spawn(handler(command))

    def open(self, hit: Hit) -> None:
        self.tasks.spawn(self._commands.chats.open(hit))

    def _look_up_titles(self) -> None:
        async def look_up(branch: list[SavedMessage]) -> None:
            if (titles := await in_thread(read_titles, self.workspace.store, branch)) != self._titles:
                self._titles = titles
                self.refresh()

        self._titled = self.workspace.current.state.branch
        self.tasks.spawn(look_up(self._titled), replacing="titles")

    def list_chats(self) -> None:
        """For when a chat may have been added, renamed or deleted."""
        self._look_up_titles()
        if self._sidebar.display:
            self.tasks.spawn(self._list_chats(), replacing="list")

    async def _list_chats(self) -> None:
        store = self.workspace.store
        if query := self._sidebar.search.value.strip():
            hits = await in_thread(store.search, query)
        else:
            hits = [Hit(chat, None, "") for chat in await in_thread(store.chats, _LISTED_CHATS)]
        self._sidebar.show(hits, self.workspace.current.state.chat_id)
