"""Actions on the open chat's model and options."""

from typing import TYPE_CHECKING

from msgspec import structs

from localchat import client
from localchat.config import Preset, config_path
from localchat.errors import ModelNotFoundError, UsageError
from localchat.messages import ModelSpec
from localchat.models.resolve import resolve
from localchat.threads import in_thread
from localchat.tui.actions import Call
from localchat.tui.conversation import make_default
from localchat.tui.download import Download
from localchat.tui.screens.dialogs import Choice, Confirm, Picker
from localchat.tui.screens.models import ModelPicker, Wish, survey
from localchat.tui.screens.settings import SettingsDialog, with_options

if TYPE_CHECKING:
    from localchat.tui.screens.chat import ChatScreen


async def do_model(screen: "ChatScreen", call: Call) -> None:
    if call.argument:
        wish: Wish | None = Wish("use", call.argument)
    else:
        wish = await ModelPicker(await in_thread(survey), screen.conversation.model).ask(screen.app)
    match wish:
        case Wish("use", str(name)):
            await _use_or_offer(screen, name)
        case Wish("pull", name):
            await _pull(screen, name)
        case Wish("remove", str(name)):
            await _remove(screen, name)
        case None if screen.conversation.model is None and not screen.download:
            screen.warm_up()  # which says what is missing


async def _use_or_offer(screen: "ChatScreen", name: str) -> None:
    try:
        model = await in_thread(resolve, name)
    except ModelNotFoundError:
        if name.startswith("@"):
            raise
        if await Confirm("Download", f"{name} is not installed. Download it?").ask(screen.app):
            await _pull(screen, name)
    else:
        await _use(screen, model)


async def _use(screen: "ChatScreen", model: ModelSpec) -> None:
    if model.kind != "chat":
        raise UsageError(f"{model.id} makes embeddings, and cannot chat.", "Choose another model.")
    if model.backend != "remote":
        screen.library.defaults = screen.library.defaults.updated(model=model.id)
    await in_thread(make_default, model)
    await _configure(screen, structs.replace(screen.conversation.own, model=model.id))


async def _pull(screen: "ChatScreen", name: str | None) -> None:
    if screen.download:
        raise UsageError("Another download is running.", f"Wait for it, or stop it with {screen.keys.label('stop')}.")
    asker = screen.conversation
    screen.download, asker.problem = Download(name), None
    screen.show()
    try:
        model = await screen.download.run(screen.show, screen.notify)
    finally:
        screen.download = None
        screen.show()
    screen.notify(f"{model.id} is installed.")
    if screen.conversation is asker or screen.conversation.model is None:
        await _use(screen, model)
    await screen.refresh_choices()


async def _remove(screen: "ChatScreen", name: str) -> None:
    from localchat.models.remove import plan_removal, remove

    removal = await in_thread(plan_removal, name)
    if await Confirm("Remove", f"{removal.describe()}\n\nRemove it?").ask(screen.app):
        await in_thread(client.unload, removal.id)
        await in_thread(remove, removal)
        screen.notify(f"Removed {removal.id}.")
        if screen.library.defaults.model == removal.id:
            screen.library.defaults = structs.replace(screen.library.defaults, model=None)
        if screen.conversation.own.model == removal.id:
            screen.conversation.forget_model()
            screen.warm_up()
        await screen.refresh_choices()
    await do_model(screen, Call())


async def _configure(screen: "ChatScreen", own: Preset, said: str = "") -> None:
    await screen.conversation.configure(own)
    screen.warm_up()
    if said:
        screen.notify(said)


async def do_settings(screen: "ChatScreen", _call: Call) -> None:
    if own := await SettingsDialog(screen.conversation.own).ask(screen.app):
        await _configure(screen, structs.replace(own, model=screen.conversation.own.model))


async def do_system(screen: "ChatScreen", call: Call) -> None:
    if not call.argument:
        await do_settings(screen, call)
        return
    await _configure(screen, structs.replace(screen.conversation.own, system=call.argument), "System text set.")


async def do_set(screen: "ChatScreen", call: Call) -> None:
    name, _, value = call.argument.replace("=", " ", 1).partition(" ")
    if not name:
        await do_settings(screen, call)
        return
    own = with_options(screen.conversation.own, {name: value})
    await _configure(screen, own, f"{name}: {value.strip() or 'default'}")


async def do_think(screen: "ChatScreen", _call: Call) -> None:
    think = not screen.conversation.settings.think
    said = "Reasoning is on, for models that have it." if think else "Reasoning is off."
    await _configure(screen, structs.replace(screen.conversation.own, think=think), said)


async def do_preset(screen: "ChatScreen", call: Call) -> None:
    settings = screen.conversation.settings
    if not settings.presets:
        raise UsageError("There are no presets.", f"Add one, as [presets.NAME], to {config_path()}.")
    choices = [Choice(name, name, preset.system or "", preset.model or "") for name, preset in settings.presets.items()]
    if name := call.argument or await Picker("Presets", choices).ask(screen.app):
        own = structs.replace(settings, **structs.asdict(screen.conversation.own))  # without the machine's defaults
        await _configure(screen, own.with_preset(name), f"Preset {name} applied.")
