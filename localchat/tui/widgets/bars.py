"""The rows below the chat."""

from textual.content import Content
from textual.widget import Widget

from localchat.errors import ModelNotFoundError
from localchat.text import short_name
from localchat.tui.render.lines import MUTED, button, dotted, one_line, plain, spread
from localchat.tui.render.status import gauge, host_of, progress_line
from localchat.tui.view import ChatView


class Bar(Widget):
    """One row, with a part at each edge."""

    ALLOW_SELECT = False

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._left = self._right = Content()

    def show(self, left: Content, right: Content | None = None) -> None:
        right = right or Content()
        if not (left.is_same(self._left) and right.is_same(self._right)):
            self._left, self._right = left, right
            self.refresh()

    def render(self) -> Content:
        return spread(self._left, self._right, self.size.width)


class StatusBar(Bar):
    def describe(self, view: ChatView) -> None:
        model, engine, error = view.state.model, view.state.engine, view.state.error
        name = short_name(model.id if model else view.settings.model or "no model")
        color = "$error" if error else "$success" if engine else "$warning"
        parts = [plain("● ", color) + button(" ".join(name.split()), "model", style="bold")]
        if isinstance(error, ModelNotFoundError) and view.settings.model:
            parts.append(plain("not installed", "$text-error"))
        if view.progress and not view.state.streaming:
            parts.append(progress_line(view.progress))
        elif engine and not host_of(model):
            parts += one_line(engine.device, MUTED), one_line(engine.backend, MUTED)
        line = dotted(parts)
        if host := host_of(model):  # first, where a narrow screen cannot cut it off
            line = plain(f" ↗ sent to {host} ", "bold $background on $warning") + " " + line
        self.set_class(bool(host), "remote")
        self.show(line, gauge(*view.state.context_use))
