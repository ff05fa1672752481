"""One source's passage, and the ways to where it is from."""

from collections.abc import Sequence

from textual.content import Content

from localchat.tui.render.lines import MUTED, one_line, plain
from localchat.tui.screens.dialogs import Offer, OfferDialog

_MAX_SHOWN_CHARS = 20_000  # a passage is far shorter, but another chat's whole message may hold a book


class SourceDialog(OfferDialog):
    def __init__(self, title: str, note: str, text: str, offers: Sequence[Offer]) -> None:
        text = text if len(text) <= _MAX_SHOWN_CHARS else f"{text[:_MAX_SHOWN_CHARS]}…"
        parts = one_line(note, MUTED), plain(text.strip("\n").expandtabs(4))
        super().__init__(title, Content("\n\n").join(part for part in parts if part), offers)
