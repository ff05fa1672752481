"""The model screen, which is also the first run's welcome."""

from typing import ClassVar, Literal, NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from localchat import hardware
from localchat.messages import ModelSpec
from localchat.models import catalog, offers
from localchat.models.remotes import list_remotes
from localchat.models.store import Installed, installed
from localchat.models.vision import can_see
from localchat.text import human_size, plural, short_name
from localchat.tui.render.lines import MUTED, dotted, one_line, plain
from localchat.tui.screens.dialogs import Choice, Picker

_INSTALLED = "Installed"
_BROKEN = "Broken: choose one to test it again"
_SEES = "vision · "
_WELCOME = "localchat runs a language model on this machine. Press Enter to download the best fit for it."


class ModelAction(NamedTuple):
    verb: Literal["use", "pull", "remove"]
    name: str
    shown_bytes: int = 0  # of a download: choosing it agrees to this much
    advice: str = ""  # for a broken model


class ModelList(NamedTuple):
    machine: hardware.Machine
    choices: list[Choice[ModelAction]]
    first_run: bool
    current_sees: bool  # the model in use, which is not among the choices if it was named by its path


def usable_models() -> list[Choice[ModelAction]]:
    """This blocks, as `list_models` does."""
    local = [_installed_choice(model) for model in installed() if model.spec.kind == "chat"]
    local.sort(key=lambda choice: choice.group == _BROKEN)
    return local + [
        Choice(ModelAction("use", remote.id), remote.id, remote.url, "", "Remote: your text leaves this machine")
        for remote in list_remotes()
    ]


def list_models(current: ModelSpec | None) -> ModelList:
    machine, choices = hardware.detect(), usable_models()
    have = {choice.value.name for choice in choices}
    first_run, best = not choices, offers.recommended()[0]
    if all(choice.group == _BROKEN for choice in choices) and best.model not in have:
        choices.insert(0, _download_choice(best, "Recommended"))
        have.add(best.model)
    others = [pick for pick in catalog.variants(machine) if pick.entry.kind == "chat" and pick.model not in have]
    choices += [_download_choice(pick, "Download") for pick in others if pick.is_comfortable]
    choices += [
        _download_choice(pick, "Slow or too large on this machine") for pick in others if not pick.is_comfortable
    ]
    return ModelList(machine, choices, first_run, current is not None and can_see(current))


def _installed_choice(model: Installed) -> Choice[ModelAction]:
    name, size = short_name(model.spec.id), human_size(model.size)
    if broken := model.broken:
        return Choice(ModelAction("use", model.spec.id, advice=str(broken)), name, "broken", size, _BROKEN)
    return Choice(ModelAction("use", model.spec.id), name, _SEES * bool(model.vision) + model.source, size, _INSTALLED)


def _download_choice(pick: catalog.CatalogVariant, group: str) -> Choice[ModelAction]:
    action = ModelAction("pull", pick.model, pick.download)
    return Choice(
        action, pick.entry.name, _SEES * pick.entry.vision + pick.entry.about, human_size(pick.download), group
    )


class ModelPicker(Picker[ModelAction]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+d", "remove", priority=True)]
    KEYS: ClassVar[dict[str, str]] = {"enter": "use or download", "ctrl+d": "remove"}

    def __init__(self, found: ModelList, current: ModelSpec | None) -> None:
        self._machine, self._is_welcome = found.machine, found.first_run and current is None
        used = (one.value for one in found.choices if current and one.value[:2] == ("use", current.id))
        in_use = next(used, ModelAction("use", current.id)) if current else None
        detail = _SEES * found.current_sees + "in use"
        choices = [
            choice._replace(detail=detail) if choice.value == in_use and choice.group != _BROKEN else choice
            for choice in found.choices
        ]
        if current and in_use and all(choice.value != in_use for choice in choices):  # it was named by its path
            choices.insert(0, Choice(in_use, short_name(current.id), detail, group=_INSTALLED))
        super().__init__("Welcome" if self._is_welcome else "Models", choices, in_use, self._explain)
        self._advice = Static(id="advice")
        self.filter.placeholder = "Type to filter, or enter a Hugging Face id or a path"

    def body(self) -> ComposeResult:
        machine = self._machine
        gpu = f"{machine.gpu.name}, {human_size(machine.gpu.total_memory)}" if machine.gpu else "no GPU"
        facts = [machine.cpu, plural(machine.threads, "core"), f"{human_size(machine.total_memory)} of memory", gpu]
        if self._is_welcome:
            yield Static(plain(_WELCOME))
        yield Static(dotted(one_line(fact, MUTED) for fact in facts), id="machine")
        yield from super().body()
        yield self._advice

    def _explain(self, action: ModelAction) -> None:
        self._advice.update(plain(action.advice, "$text-error"))
        self._advice.display = bool(action.advice)

    def matching(self, typed: str) -> list[Choice[ModelAction]]:
        name = typed.strip()
        as_typed = (
            [Choice(ModelAction("use", name), name, "use or download", group="The name that you typed")] if name else []
        )
        return super().matching(typed) + as_typed

    def action_remove(self) -> None:
        if (action := self.highlighted) and action.verb == "use" and not action.name.startswith("@"):
            self.action_answer(action._replace(verb="remove"))
