"""The rows below the chat."""

from textual.content import Content
from textual.widget import Widget

from localchat.errors import ModelNotFoundError
from localchat.session.state import host_of
from localchat.text import plural, short_name
from localchat.tui.render.lines import MUTED, button, dotted, one_line, plain, spread
from localchat.tui.render.status import gauge, progress_line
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
    _view: ChatView | None = None

    def describe(self, view: ChatView) -> None:
        self._view = view
        model, engine, error = view.state.model, view.state.engine, view.state.error
        name = short_name(model.id if model else view.settings.model or "no model")
        color = "$error" if error else "$success" if engine else "$warning"
        parts = [plain("● ", color) + button(" ".join(name.split()), "model", style="bold")]
        if host := host_of(model):  # first, where a narrow screen cannot cut it off
            parts[0] = plain(f" ↗ sent to {host} ", "bold $background on $warning") + " " + parts[0]
        if isinstance(error, ModelNotFoundError) and view.settings.model:
            parts.append(plain("not installed", "$text-error"))
        device = []
        if view.progress and not view.state.streaming:
            parts.append(progress_line(view.progress))
        elif engine and not host:
            device = [one_line(engine.device, MUTED), one_line(engine.backend, MUTED)]
        in_use, (used, window) = _in_use(view), view.state.context_use
        left, right = dotted([*parts, *device, *in_use]), gauge(used, window)
        if in_use and not self._fits(left, right):  # the device gives way, and then the gauge's bar
            left = dotted([*parts, *in_use])
            right = right if self._fits(left, right) else gauge(used, window, cells=0)
        self.set_class(bool(host), "remote")
        self.show(left, right)

    def _fits(self, left: Content, right: Content) -> bool:
        return left.cell_length + right.cell_length < self.size.width

    def on_resize(self) -> None:
        if self._view:
            self.describe(self._view)


def _in_use(view: ChatView) -> list[Content]:
    parts = []
    if view.waiting:
        parts.append(button(f"{plural(view.waiting, 'chat')} waiting for you", "chats", style="bold $text-warning"))
    if names := view.state.indexes:
        parts.append(button(" ".join(f"index {', '.join(names)}".split()), "index", style="$text-secondary"))
    if names := view.state.tools:
        parts.append(button(" ".join(f"tools {', '.join(names)}".split()), "tools", style="$text-secondary"))
    if view.embedded is not None:
        parts.append(plain(f"embedding {int(view.embedded * 100)}%", MUTED))
    return parts
