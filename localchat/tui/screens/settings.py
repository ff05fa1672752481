"""The system text and options of one chat."""

from collections.abc import Mapping
from typing import ClassVar

from msgspec import structs
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid
from textual.widgets import Label, Static

from localchat.config import Preset, Settings
from localchat.errors import UsageError
from localchat.tui.render.lines import plain
from localchat.tui.screens.dialogs import Dialog
from localchat.tui.widgets.fields import SafeInput
from localchat.tui.widgets.prompt import SafeTextArea

OPTIONS = [name for name in Preset.__struct_fields__ if name not in ("model", "system")]


def with_options(own: Preset, typed: Mapping[str, str]) -> Preset:
    """An empty value, or "default", unsets its option."""
    if unknown := [name for name in typed if name not in OPTIONS]:
        raise UsageError(f"{unknown[0]!r} is not an option of a chat.", f"Choose from: {', '.join(OPTIONS)}.")
    given = {name: value.strip() for name, value in typed.items() if value.strip() not in ("", "default")}
    checked = Settings().updated(**given)
    return structs.replace(own, **{name: getattr(checked, name) for name in typed})


class SettingsDialog(Dialog[Preset]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+s", "save", priority=True)]
    KEYS: ClassVar[dict[str, str]] = {"tab": "next", "ctrl+s": "save"}

    def __init__(self, own: Preset) -> None:
        super().__init__("This chat")
        self._own = own
        self._system = SafeTextArea(own.system or "", "How the model should behave, such as: Answer briefly.")
        self._system.border_title = "System text"
        self._fields = {name: SafeInput(_as_typed(getattr(own, name)), "default", id=name) for name in OPTIONS}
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
            own = with_options(self._own, {name: field.value for name, field in self._fields.items()})
        except UsageError as error:
            self._error.update(plain(str(error)))
        else:
            self.action_answer(structs.replace(own, system=self._system.text.strip()))


def _as_typed(value: object) -> str:
    return "" if value is None else str(value).lower()
