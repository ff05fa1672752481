"""Actions on the prompt and on the app itself."""

from typing import TYPE_CHECKING

from textual.app import SuspendNotSupported

from localchat.errors import InputError, UsageError
from localchat.threads import in_thread
from localchat.tui.actions import GROUPS, Call
from localchat.tui.desktop import edit_in_editor
from localchat.tui.mentions import locate, mention, typed_path
from localchat.tui.screens.dialogs import Choice, Picker
from localchat.tui.screens.help import Help
from localchat.tui.themes import remember_theme

if TYPE_CHECKING:
    from localchat.tui.screens.chat import ChatScreen


async def do_attach(screen: "ChatScreen", call: Call) -> None:
    name = await in_thread(typed_path, call.argument)
    if name and not await in_thread(locate, name):
        raise InputError(f"There is no file or folder {name}.", "Type @ to see what is here.")
    screen.prompt.focus()
    gap = " " if screen.prompt.before_cursor[-1:].strip() else ""
    screen.prompt.write(gap + (f"{mention(name)} " if name else "@"))


async def do_editor(screen: "ChatScreen", _call: Call) -> None:
    text, failure = screen.prompt.text, None
    try:
        with screen.app.suspend():
            try:
                text = edit_in_editor(text)
            except (InputError, OSError) as error:  # one that left this block would leave the app suspended
                failure = error
    except SuspendNotSupported:
        raise UsageError("This terminal cannot hand over to an editor.") from None
    if failure:
        raise failure
    screen.prompt.set_text(text)
    screen.prompt.focus()


async def do_palette(screen: "ChatScreen", call: Call) -> None:
    choices = [
        Choice(action.id, action.title, action.slash, screen.keys.label(action.id), group)
        for group, actions in GROUPS.items()
        for action in actions
        if action.id != "palette"
    ]
    if action_id := await Picker("Commands", choices).ask(screen.app):
        screen.action_perform(action_id, at=call.at)


async def do_theme(screen: "ChatScreen", call: Call) -> None:
    app, before = screen.app, screen.app.theme
    themes = sorted(app.available_themes.values(), key=lambda theme: (not theme.name.startswith("local"), theme.name))
    choices = [Choice(theme.name, theme.name, "dark" if theme.dark else "light") for theme in themes]
    name = call.argument or await Picker("Theme", choices, before, lambda name: setattr(app, "theme", name)).ask(app)
    if name and name not in app.available_themes:
        raise UsageError(f"There is no theme {name!r}.", "/theme lists them.")
    app.theme = name or before
    if name:
        await in_thread(remember_theme, name)


async def do_help(screen: "ChatScreen", _call: Call) -> None:
    await Help(screen.keys).ask(screen.app)


async def do_quit(screen: "ChatScreen", _call: Call) -> None:
    await screen.app.action_quit()
