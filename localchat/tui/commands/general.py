"""Commands on the prompt and on the app itself."""

import asyncio
from dataclasses import dataclass

from textual.app import App
from textual.widgets import Input, TextArea

from localchat.errors import InputError, UsageError
from localchat.session.mentions import locate
from localchat.threads import in_thread
from localchat.tui.actions import GROUPS, Keys, Perform
from localchat.tui.clipboard import SAVE_HINT, read_clipboard
from localchat.tui.composer import Composer
from localchat.tui.desktop import edit_in_editor
from localchat.tui.download import Downloader
from localchat.tui.paths import mention, typed_path
from localchat.tui.screens.dialogs import Choice, Picker
from localchat.tui.screens.help import Help
from localchat.tui.suspend import suspended
from localchat.tui.themes import remember_theme
from localchat.tui.widgets.prompt import PromptInput
from localchat.tui.widgets.sidebar import Sidebar
from localchat.tui.widgets.transcript import Transcript
from localchat.tui.workspace import Workspace

_CLIPBOARD_SECONDS = 30


@dataclass
class GeneralCommands:
    app: App[None]
    keys: Keys
    workspace: Workspace
    composer: Composer
    downloader: Downloader
    sidebar: Sidebar
    transcript: Transcript
    prompt: PromptInput

    async def do_stop(self, _command: Perform) -> None:
        """One thing at a time, the nearest first."""
        if self.prompt.suggestions.chosen:
            self.prompt.suggestions.offer(())
        elif not self.prompt.has_focus:
            self.sidebar.search.clear()
            self.prompt.focus()
        elif self.workspace.current.busy:
            self.workspace.current.stop()
        elif self.composer.editing:
            self.composer.edit(None)
        elif self.downloader.progress:
            self.downloader.cancel()
            self.app.notify("Download stopped. It resumes when you choose that model again.")
        else:
            self.transcript.follow()

    async def do_attach(self, command: Perform) -> None:
        name = await in_thread(typed_path, command.argument)
        if name and not await in_thread(locate, name):
            raise InputError(f"There is no file or folder {name}.", "Type @ to see what is here.")
        self.prompt.focus()
        gap = " " if self.prompt.before_cursor[-1:].strip() else ""
        self.prompt.write(gap + (f"{mention(name)} " if name else "@"))

    async def do_paste(self, _command: Perform) -> None:
        """With no image, it does what the key does in any field: paste the text that was copied in this app."""
        field, found = self.app.focused, None
        has_text = bool(self.app.clipboard)
        try:
            found = await asyncio.wait_for(in_thread(read_clipboard), _CLIPBOARD_SECONDS)
        except TimeoutError:
            raise InputError("The program that holds the clipboard does not answer.", SAVE_HINT) from None
        finally:
            if not found and has_text and isinstance(field, Input | TextArea):
                field.action_paste()
        if found:
            paths = found if isinstance(found, list) else [str(self.composer.pasted.add(found))]
            self.prompt.focus()
            self.prompt.write(self.prompt.as_mentions(paths))
        elif not has_text:
            raise InputError("The clipboard has no image.", "To paste text, use your terminal's own paste key.")

    async def do_editor(self, _command: Perform) -> None:
        text = suspended(self.app, lambda: edit_in_editor(self.prompt.text), "Type the message here instead.")
        self.prompt.set_text(text)
        self.prompt.focus()

    async def do_palette(self, command: Perform) -> None:
        choices = [
            Choice(action.id, action.title, action.slash, self.keys.label(action.id), group)
            for group, actions in GROUPS.items()
            for action in actions
            if action.id != "palette"
        ]
        if action_id := await Picker("Commands", choices).ask(self.app):
            self.app.post_message(Perform(action_id, at=command.at))

    async def do_theme(self, command: Perform) -> None:
        app, before = self.app, self.app.theme
        themes = sorted(app.available_themes.values(), key=lambda one: (not one.name.startswith("local"), one.name))
        choices = [Choice(theme.name, theme.name, "dark" if theme.dark else "light") for theme in themes]
        name = command.argument or await Picker("Theme", choices, before, lambda n: setattr(app, "theme", n)).ask(app)
        if name and name not in app.available_themes:
            raise UsageError(f"There is no theme {name!r}.", "/theme lists them.")
        app.theme = name or before
        if name:
            await in_thread(remember_theme, name)

    async def do_help(self, _command: Perform) -> None:
        await Help(self.keys).ask(self.app)

    async def do_quit(self, _command: Perform) -> None:
        await self.app.action_quit()
