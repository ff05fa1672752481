"""Small dialogs: choose from a list, type a line, confirm, take an offer."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static
from textual.widgets.option_list import Option

from localchat.tui.render.lines import MUTED, one_line, plain, spread
from localchat.tui.render.status import hints
from localchat.tui.widgets.fields import SafeInput

T = TypeVar("T")


class Dialog(ModalScreen[T | None], Generic[T]):
    """A framed box. Esc closes it, with the answer None."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "answer(None)", priority=True)]
    KEYS: ClassVar[dict[str, str]] = {}
    CLOSE: ClassVar[str] = "close"

    def __init__(self, title: str) -> None:
        super().__init__()
        self.box = Vertical(id="box")
        self.box.border_title = one_line(title)
        keys = {**self.KEYS, "esc": self.CLOSE}
        self.box.border_subtitle = hints(((key, label, "") for key, label in keys.items()), 200)

    def compose(self) -> ComposeResult:
        with self.box:
            yield from self.body()

    def body(self) -> ComposeResult:
        raise NotImplementedError

    async def ask(self, app: App[Any]) -> T | None:
        answer: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        app.push_screen(self, answer.set_result)
        return await asyncio.shield(answer)

    def action_answer(self, answer: T | None) -> None:
        if self.is_active:  # keys that were pressed together may answer twice
            self.dismiss(answer)


class Choice(NamedTuple, Generic[T]):
    value: T
    label: str
    detail: str = ""
    aside: str = ""  # at the right edge
    group: str = ""


class Picker(Dialog[T]):
    """A list that typing narrows. `preview` is told of each highlighted value."""

    KEYS: ClassVar[dict[str, str]] = {"enter": "choose"}

    def __init__(
        self,
        title: str,
        choices: Sequence[Choice[T]],
        start: T | None = None,
        preview: Callable[[T], object] | None = None,
        note: str = "",
    ) -> None:
        super().__init__(title)
        self.rows = OptionList(markup=False)
        self.rows.can_focus = False
        self.filter = SafeInput(placeholder="Type to filter", steers=self.rows)
        self._choices, self._start, self._preview, self._note = choices, start, preview, note
        self._listed: list[Choice[T]] = []

    def body(self) -> ComposeResult:
        yield self.filter
        yield self.rows
        if self._note:
            yield Static(plain(self._note, MUTED), id="note")

    @property
    def highlighted(self) -> T | None:
        option = self.rows.highlighted_option
        return self._listed[int(option.id)].value if option and option.id else None

    def matching(self, typed: str) -> list[Choice[T]]:
        words = typed.casefold().split()
        return [c for c in self._choices if all(word in f"{c.label} {c.detail}".casefold() for word in words)]

    def on_resize(self) -> None:
        self._list(self.highlighted or self._start)

    def on_input_changed(self) -> None:
        self._list(None if self.filter.value else self._start)

    def _list(self, wanted: T | None) -> None:
        self._listed = self.matching(self.filter.value)
        width = self.box.content_size.width - 3
        column = min(max((len(choice.label) for choice in self._listed), default=0), width * 3 // 5)
        options: list[Option] = []
        group = ""
        for index, choice in enumerate(self._listed):
            if group != (group := choice.group):
                options.append(Option(Content("\n" * bool(options)) + plain(group, "bold $text-accent"), disabled=True))
            label = one_line(choice.label)
            left = label.pad_right(max(column - label.cell_length, 0) + 2) + one_line(choice.detail, MUTED)
            options.append(Option(spread(left, one_line(choice.aside, "$text-primary"), width), str(index)))
        self.rows.set_options(options or [Option(plain("Nothing matches.", MUTED), disabled=True)])
        if self._listed:
            index = next((index for index, choice in enumerate(self._listed) if choice.value == wanted), 0)
            self.rows.highlighted = self.rows.get_option_index(str(index))

    def on_option_list_option_highlighted(self) -> None:
        if self._preview and self.is_active and (value := self.highlighted) is not None:
            self._preview(value)

    def on_input_submitted(self) -> None:
        self.on_option_list_option_selected()

    def on_option_list_option_selected(self) -> None:
        if (value := self.highlighted) is not None:
            self.action_answer(value)


class LineDialog(Dialog[str]):
    KEYS: ClassVar[dict[str, str]] = {"enter": "save"}

    def __init__(self, title: str, text: str) -> None:
        super().__init__(title)
        self._text = text

    def body(self) -> ComposeResult:
        yield SafeInput(self._text)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.action_answer(event.value.strip() or None)


class Confirm(Dialog[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "answer(True)"), Binding("n", "answer(None)")]
    KEYS: ClassVar[dict[str, str]] = {"y": "yes", "n": "no"}

    def __init__(self, title: str, question: str) -> None:
        super().__init__(title)
        self._question = question

    def body(self) -> ComposeResult:
        yield Static(plain(self._question))

    def on_mount(self) -> None:
        self.box.scroll_end(animate=False)  # what is being agreed to comes last


class Offer(NamedTuple):
    key: str
    label: str
    action: str


class OfferDialog(Dialog[str]):
    """A text that scrolls, and keys under it. Its answer is the action of the offer that was taken."""

    KEYS: ClassVar[dict[str, str]] = {"↑↓": "scroll"}

    def __init__(self, title: str, text: Content, offers: Sequence[Offer]) -> None:
        super().__init__(title)
        self._text, self._offers = text, offers

    def body(self) -> ComposeResult:
        with VerticalScroll():
            yield Static(self._text)
        yield Static(hints(self._offers, 200), id="offers")

    def on_key(self, event: events.Key) -> None:
        if action := next((offer.action for offer in self._offers if offer.key == event.key), None):
            event.stop()
            self.action_answer(action)

    def on_click(self, event: events.Click) -> None:
        if action := event.style.meta.get("action"):
            event.stop()
            self.action_answer(action)
