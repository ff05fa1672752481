"""What to tell people when a model is unfit for tools, or the tools for its context window."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from localchat.errors import ContextLengthError
from localchat.messages import Origin
from localchat.text import plural

_NOTABLE_SHARE = 0.25  # of the window
_FEWER_TOOLS = "Offer fewer tools, or use a larger --window."


def unknown_calls_notice(origin: Origin, ignores_tools: bool) -> str:
    """Only a program can set tool_choice."""
    problem = "This model's chat template shows no tool calls that localchat can parse"
    if origin != "user":
        return (
            f"{problem}, so the model is asked for a generic form, which it may not follow. "
            "Set tool_choice to required to enforce a call, or use a model trained for tools."
        )
    if ignores_tools:
        return (
            "This model was not trained for tools: its chat template ignores them. It may never call one, or make up "
            "a result. Choose a model trained for tools."
        )
    return f"{problem}, so the model is asked for a generic form, which it may not follow. If so, choose another model."


class ToolsSize(NamedTuple):
    """What the definitions of a request's tools take of the context window."""

    tools: int
    tokens: int
    window: int
    estimated: bool = False

    @property
    def notice(self) -> str:
        """Empty unless they take much of it."""
        return f"{self._describe()} {_FEWER_TOOLS}" if self.tokens > self.window * _NOTABLE_SHARE else ""

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Around fitting. Where that fails and the tools take much of the window, the error says so."""
        try:
            yield
        except ContextLengthError as error:
            if self.tokens >= self.window:
                raise ContextLengthError(f"The tools do not fit. {self._describe()}", _FEWER_TOOLS) from None
            if self.notice:
                raise ContextLengthError(f"{error.cause} {self._describe()}", _FEWER_TOOLS) from None
            raise

    def _describe(self) -> str:
        return (
            f"The definitions of {plural(self.tools, 'tool')} take {'about ' * self.estimated}{self.tokens:,} tokens, "
            f"and the context window holds {self.window:,}."
        )
