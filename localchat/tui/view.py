"""What the widgets are given to show."""

from typing import NamedTuple

from textual.content import Content

from localchat.config import Settings
from localchat.progress import ProgressRate
from localchat.session.state import SessionState
from localchat.tui.sources import Titles
from localchat.tui.thumbnails import ImageData


class ChatView(NamedTuple):
    key: object  # differs from one open chat to another
    state: SessionState
    settings: Settings
    busy: bool
    queued: tuple[str, ...]
    progress: ProgressRate | None  # of loading the model, or of processing the prompt
    activity: str  # the tool call that is being written or run
    download: ProgressRate | None
    embedded: float | None  # the share of its texts and indexes, while the service is embedding them
    titles: Titles  # of the other chats that are among its sources
    waiting: int  # other chats in which a tool call waits for the user's word
    editing: bool
    prompt_title: Content
    image_data: ImageData  # which blocks
