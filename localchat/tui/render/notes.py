"""The blocks of a transcript that are not messages."""

from typing import NamedTuple

from textual.content import Content

from localchat.tui.actions import Keys
from localchat.tui.render.lines import MUTED, Line, button, indent, one_line, panel, plain, wrap

_LOGO = ("╷  ╭─╮╭─╴╭─╮╷  ╭─╴╷ ╷╭─╮╶┬╴", "│  │ ││  ├─┤│  │  ├─┤├─┤ │ ", "╰─╴╰─╯╰─╴╵ ╵╰─╴╰─╴╵ ╵╵ ╵ ╵ ")
_LOGO_SPLIT = 15
_TIPS = {
    "attach": "attach a file or folder",
    "index": "search your documents",
    "tools": "let the model use tools",
    "model": "switch the model",
    "palette": "see every command",
    "help": "learn the keys",
}
_TIP_CELLS = max(map(len, _TIPS.values()))


class Welcome(NamedTuple):
    keys: Keys
    host: str
    height: int

    def lines(self, width: int) -> list[Line]:
        logo = [plain(row[:_LOGO_SPLIT], "$primary") + plain(row[_LOGO_SPLIT:], "$accent") for row in _LOGO]
        where = f"What you send goes to {self.host}." if self.host else "Your chats stay on this machine."
        typed = {name: "@" if name == "attach" else f"/{name}" for name in _TIPS}
        tips = [(self.keys.label(name) or typed[name], tip, name) for name, tip in _TIPS.items()]
        rows = [
            *logo,
            one_line(where, "$text-warning" if self.host else MUTED),
            Content(),
            *(
                button(f"{key:>7}  ", name, style="bold $text-primary") + button(f"{tip:<{_TIP_CELLS}}", name)
                for key, tip, name in tips
            ),
        ]
        above = [Line()] * max(0, (self.height - len(rows)) // 2)
        return above + [Line.of(row.pad_left(max(0, (width - row.cell_length) // 2)))._replace(end=0) for row in rows]


class ErrorBlock(NamedTuple):
    keys: Keys
    text: str

    def lines(self, width: int) -> list[Line]:
        offers = Content("   ").join(
            button(f"{self.keys.label(action)} ", action, style="bold $text-primary") + button(label, action, style="")
            for action, label in (("retry", "try again"), ("model", "choose another model"))
        )
        body = [*wrap(plain(self.text, "$text-error"), width - 5), *wrap(offers, width - 5)]
        return [Line(), *indent(panel(body, width - 3, "on $error 10%"), " " + plain("▎", "$error on $error 10%"))]


class Running(NamedTuple):
    text: str

    def lines(self, width: int) -> list[Line]:
        row = plain("   ● ", "$accent") + one_line(self.text[:width], MUTED)
        return [Line.of(row.truncate(width - 1, ellipsis=True))]


class Queued(NamedTuple):
    text: str

    def lines(self, width: int) -> list[Line]:
        row = plain(" ▎ next: ", "$text-primary") + one_line(self.text[:width], MUTED)
        return [Line(), Line.of(row.truncate(width - 1, ellipsis=True))]
