"""All that a front shows of a session."""

from urllib.parse import urlsplit

from msgspec import Struct

from localchat.chats.records import Chat, SavedMessage, Stats
from localchat.config import Preset
from localchat.errors import LocalchatError
from localchat.messages import EngineInfo, ModelSpec

_CUT_IS_NEAR = 0.6  # of the context window; no chat is cut below this


class SessionState(Struct, frozen=True):
    """A snapshot, which any thread may read. Its lists are replaced, never changed in place."""

    saved_settings: Preset
    chat: Chat | None = None  # until its first message is saved
    branch: list[SavedMessage] = []  # a message that could not be saved has the id 0
    streaming: SavedMessage | None = None  # the reply in progress, which follows `branch`
    model: ModelSpec | None = None
    engine: EngineInfo | None = None  # once the model has proved to work
    window: int = 0
    error: LocalchatError | None = None  # of the latest load or reply
    indexes: tuple[str, ...] = ()  # the names of those that the next question searches
    tools: tuple[str, ...] = ()  # the names of the servers whose tools it is offered

    @property
    def chat_id(self) -> str:
        return self.chat.id if self.chat else ""

    @property
    def messages(self) -> list[SavedMessage]:
        return [*self.branch, self.streaming] if self.streaming else self.branch

    @property
    def stats(self) -> Stats | None:
        """Of the latest reply that has any."""
        if self.streaming and self.streaming.stats:
            return self.streaming.stats
        return next((message.stats for message in reversed(self.branch) if message.stats), None)

    @property
    def context_use(self) -> tuple[int, int]:
        """Tokens in the context window, and its size."""
        if (stats := self.stats) is None:
            return 0, self.window
        window = self.window or stats.fit.window
        return min(stats.fit.prompt_tokens + (stats.usage.completion_tokens if stats.usage else 0), window), window

    @property
    def near_a_cut(self) -> bool:
        used, window = self.context_use
        return used > window * _CUT_IS_NEAR or bool(self.stats and self.stats.dropped_ranges)


def host_of(model: ModelSpec | None) -> str:
    """Where the text goes, if it leaves this machine."""
    return urlsplit(model.path).netloc if model and model.backend == "remote" else ""
