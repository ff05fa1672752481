"""What the widgets are given to show."""

from typing import NamedTuple

from textual.content import Content

from localchat.config import Settings
from localchat.progress import ProgressRate
from localchat.session.state import SessionState


class ChatView(NamedTuple):
    key: object  # differs from one open chat to another
    state: SessionState
    settings: Settings
    busy: bool
    queued: tuple[str, ...]
    progress: ProgressRate | None  # of loading the model, or of processing the prompt
    download: ProgressRate | None
    editing: bool
    prompt_title: Content
