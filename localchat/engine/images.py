"""From a request's images to placeholder tokens, and from those to embeddings. Each tile is encoded once."""

import io
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from localchat.backends.base import Backend, Step
from localchat.backends.limits import MAX_EMBEDDING_BYTES
from localchat.backends.signature import model_signature
from localchat.backends.vision import Embeddings, ImageEncoder, Tile, TileRows
from localchat.engine.disk_cache import DiskCache, chat_on_disk
from localchat.engine.slot import Slot
from localchat.messages import MAX_IMAGES, Image, ModelSpec, Request
from localchat.models.vision import require_vision
from localchat.prompt.images import before_tile, is_placeholder, placeholders


class ImageTile(NamedTuple):
    image: Image
    number: int  # among the image's tiles
    tile: Tile
    start: int  # how many of its tokens the sequence holds


class PlannedStep(NamedTuple):
    """A step that may yet need its embeddings."""

    step: Step
    tile: ImageTile | None = None


class _ImageLayout(NamedTuple):
    tokens: list[int]
    tiles: list[tuple[Tile, list[int]]]  # each with its placeholders


class ImageInputs:
    """The encoder is loaded at the first image, so a chat without one never waits for it or holds its memory."""

    def __init__(self, backend: Backend, model: ModelSpec, disk: DiskCache) -> None:
        self._backend, self._model, self._disk = backend, model, disk
        self._lock = threading.Lock()
        self._opened: tuple[ImageEncoder, str] | None = None
        self._layout = lru_cache(2 * MAX_IMAGES)(self._new_layout)
        self._prepared: tuple[str, Callable[[int], Embeddings]] | None = None
        # The least recently used first. As in the prefix cache, the API server's never mix with the user's own.
        self._embeddings: dict[tuple[bool, str], Embeddings] = {}

    def tokens(self, image: Image) -> list[int]:
        """Safe on any thread."""
        return self._layout(image.digest, image.width, image.height).tokens

    def plan(self, request: Request, slot: Slot, tokens: Sequence[int], end: int) -> PlannedStep:
        """The next of `tokens`, which the slot holds the start of: text up to `end` or an image, or else one tile.

        A tile that is not causal is taken whole, even past `end`.
        """
        start, tile = len(slot.tokens), None
        if is_placeholder(tokens[start]):
            tile = self._tile_at(request, tokens, start)
            tile_end = start - tile.start + tile.tile.tokens
            end = min(end, tile_end) if tile.tile.is_causal else tile_end
        else:
            end = next((at for at in range(start, min(end, len(tokens))) if is_placeholder(tokens[at])), end)
        return PlannedStep(Step(slot.sequence, tokens[start:end], start, 0), tile)

    def is_encoded(self, request: Request, at: ImageTile) -> bool:
        """Brings its embeddings into memory, if the chat has them on disk."""
        key, chat = self._key(at.image.digest, at.number, at.tile), chat_on_disk(request)
        if (request.origin == "api", key) in self._embeddings:
            return True
        if chat is None or (rows := self._disk.load_embeddings(chat, key, at.tile.tokens)) is None:
            return False
        self._keep(request, key, rows)
        return True

    def fill(self, request: Request, planned: PlannedStep) -> Step:
        """Encodes its tile, if need be."""
        step, at = planned
        if at is None:
            return step
        key = self._key(at.image.digest, at.number, at.tile)
        rows = (
            self._embeddings.pop((request.origin == "api", key)) if self.is_encoded(request, at) else self._encode(at)
        )
        self._keep(request, key, rows)
        if chat := chat_on_disk(request):
            self._disk.save_embeddings(chat, key, rows)
        return step._replace(image=TileRows(at.tile, at.start, rows[at.start : at.start + len(step.tokens)]))

    def _open(self) -> tuple[ImageEncoder, str]:
        """And the signature of its weights."""
        with self._lock:
            if self._opened is None:
                path = require_vision(self._model)
                self._opened = self._backend.open_encoder(path), model_signature(path)
            return self._opened

    def _key(self, digest: str, number: int, tile: Tile) -> str:
        """The count of tokens stands for the resolution, which follows from the context window."""
        return f"{digest[:40]}-{number}-{tile.tokens}-{self._open()[1]}"

    def _new_layout(self, digest: str, width: int, height: int) -> _ImageLayout:
        layout = _ImageLayout([], [])
        for part in self._open()[0].layout(width, height):
            if isinstance(part, int):
                layout.tokens.append(part)
            else:
                layout.tiles.append((part, placeholders(self._key(digest, len(layout.tiles), part), part.tokens)))
                layout.tokens.extend(layout.tiles[-1][1])
        return layout

    def _tile_at(self, request: Request, tokens: Sequence[int], at: int) -> ImageTile:
        first = before_tile(tokens, at)
        return next(
            ImageTile(image, number, tile, at - first)
            for image in request.images
            for number, (tile, ids) in enumerate(self._layout(image.digest, image.width, image.height).tiles)
            if ids[0] == tokens[first] and ids == tokens[first : first + len(ids)]
        )

    def _keep(self, request: Request, key: str, rows: Embeddings) -> None:
        held = self._embeddings
        while held and sum(one.nbytes for one in held.values()) + rows.nbytes > MAX_EMBEDDING_BYTES:
            del held[next(iter(held))]
        held[request.origin == "api", key] = rows

    def _encode(self, at: ImageTile) -> Embeddings:
        import PIL.Image

        image = at.image
        if self._prepared is None or self._prepared[0] != image.digest:
            picture = PIL.Image.open(io.BytesIO(image.data), formats=("PNG", "JPEG")).convert("RGB")
            self._prepared = image.digest, self._open()[0].prepare(picture)
        rows = self._prepared[1](at.number)
        if at.number == len(self._layout(image.digest, image.width, image.height).tiles) - 1:
            self._prepared = None
        return rows
