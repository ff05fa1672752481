"""Makes thumbnails off the event loop, as they come near the view, and keeps them."""

import asyncio
from collections.abc import Callable, Sequence

from textual.cache import LRUCache

from localchat.messages import Image
from localchat.threads import in_thread
from localchat.tui.render.lines import Line
from localchat.tui.render.pictures import Thumbnail, draw

ImageData = Callable[[Image], bytes]
_KEPT = 512  # more than can be near the view at once, or they would be made for ever
_BATCH = 4


class Thumbnails:
    def __init__(self, image_data: ImageData, changed: Callable[[], object]) -> None:
        self.made = 0
        self._image_data, self._changed = image_data, changed
        self._drawn: LRUCache[tuple[str, int, int], Sequence[Line]] = LRUCache(_KEPT)
        self._wanted: dict[tuple[str, int, int], Thumbnail] = {}
        self._task: asyncio.Task[None] | None = None

    def lookup(self, thumbnail: Thumbnail) -> Sequence[Line] | None:
        key = thumbnail.image.digest, thumbnail.columns, thumbnail.rows
        if (lines := self._drawn.get(key)) is None:
            self._wanted[key] = thumbnail
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._make())
        return lines

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _make(self) -> None:
        """Each change lays out the view again, which asks for what it still lacks and so skips what has scrolled by."""
        while self._wanted:
            for key, thumbnail in list(self._wanted.items())[-_BATCH:]:
                self._drawn[key] = await in_thread(self._draw, thumbnail)
                self.made += 1
            self._wanted.clear()
            self._changed()

    def _draw(self, thumbnail: Thumbnail) -> Sequence[Line]:
        try:
            return draw(self._image_data(thumbnail.image), thumbnail.columns, thumbnail.rows)
        except Exception:  # it is gone or damaged, and Pillow's errors have no common base
            return ()
