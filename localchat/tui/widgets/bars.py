"""The rows below the chat."""

from textual.content import Content
from textual.widget import Widget

from localchat.errors import ModelNotFoundError
from localchat.text import short_name
from localchat.tui.conversation import Conversation
from localchat.tui.render.lines import MUTED, button, dotted, one_line, plain, spread
from localchat.tui.render.status import gauge, host_of, progress_line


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
    def describe(self, conversation: Conversation) -> None:
        model, engine, problem = conversation.model, conversation.engine, conversation.problem
        name = short_name(model.id if model else conversation.settings.model or "no model")
        color = "$error" if problem else "$success" if engine else "$warning"
        parts = [plain("● ", color) + button(" ".join(name.split()), "model", style="bold")]
        if isinstance(problem, ModelNotFoundError) and conversation.settings.model:
            parts.append(plain("not installed", "$text-error"))
        if conversation.pace and not conversation.live:
            parts.append(progress_line(conversation.pace))
        elif engine and not host_of(model):
            parts += one_line(engine.device, MUTED), one_line(engine.backend, MUTED)
        line = dotted(parts)
        if host := host_of(model):  # first, where a narrow screen cannot cut it off
            line = plain(f" ↗ sent to {host} ", "bold $background on $warning") + " " + line
        self.set_class(bool(host), "remote")
        self.show(line, gauge(*conversation.fill))
