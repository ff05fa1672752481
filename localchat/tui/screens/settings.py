"""The system prompt and options of one chat."""

from typing import ClassVar

from msgspec import structs
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid
from textual.widgets import Label, Static

from localchat.config import Preset
from localchat.errors import UsageError
from localchat.session.settings import OPTIONS, with_options
from localchat.tui.render.lines import plain
from localchat.tui.screens.dialogs import Dialog
from localchat.tui.widgets.fields import SafeInput
from localchat.tui.widgets.prompt import SafeTextArea


class SettingsDialog(Dialog[Preset]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+s", "save", priority=True)]
    KEYS: ClassVar[dict[str, str]] = {"tab": "next", "ctrl+s": "save"}

    def __init__(self, settings: Preset) -> None:
        super().__init__("This chat")
        self._settings = settings
        self._system = SafeTextArea(settings.system or "", "How the model should behave, such as: Answer briefly.")
        self._system.border_title = "System prompt"
        self._fields = {name: SafeInput(_as_typed(getattr(settings, name)), "default", id=name) for name in OPTIONS}
        self._error = Static(id="error")

    def body(self) -> ComposeResult:
        yield self._system
        with Grid():
            for name, field in self._fields.items():
                yield Label(name)
                yield field
        yield self._error

    def on_input_submitted(self) -> None:
        self.action_save()

    def action_save(self) -> None:
        try:
            settings = with_options(self._settings, {name: field.value for name, field in self._fields.items()})
        except UsageError as error:
            self._error.update(plain(str(error)))
        else:
            self.action_answer(structs.replace(settings, system=self._system.text.strip()))


def _as_typed(value: object) -> str:
    return "" if value is None else str(value).lower()
