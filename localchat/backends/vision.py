"""The interface between the generation loop and a model's image encoder."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

Embeddings = NDArray[np.float32]  # (tokens, width)
Grid = NDArray[np.int32]  # (axes, tokens): time, row and column, and for llama.cpp a fourth
_MAX_IMAGE_TOKENS = 4096
_MAX_ASPECT_RATIO = 200  # that transformers' and llama.cpp's resizing takes


class Tile(NamedTuple):
    """A run of embeddings in a prompt: a whole image, or one of the pieces that a model cuts it into."""

    tokens: int
    span: int  # the positions that it takes: as many as its tokens, or with M-RoPE fewer
    grid: Callable[[int], Grid] | None = None  # with M-RoPE: its tokens' positions, given that of its start
    is_causal: bool = True  # if not, its tokens all see each other, so they must be in one step


class TileRows(NamedTuple):
    """The part of a tile that one step has."""

    tile: Tile
    start: int  # how many of its tokens earlier steps had
    embeddings: Embeddings


class ImageEncoder(ABC):
    @abstractmethod
    def layout(self, width: int, height: int) -> list[int | Tile]:
        """All that stands for an image of this size in a prompt: tiles, and token ids around them.

        It is quick, and safe on any thread.
        """

    @abstractmethod
    def prepare(self, picture: "Picture") -> Callable[[int], Embeddings]:
        """Resizes and cuts up an RGB picture. The result encodes a tile, given its number among the layout's tiles.

        Both are called on the generation loop's thread.
        """


def max_image_tokens(window: int) -> int:
    """For the models that take an image at any resolution. A larger one is scaled down."""
    return min(window // 4, _MAX_IMAGE_TOKENS)


def thick_enough(width: int, height: int) -> tuple[int, int]:
    """The size that a strip is stretched to, if it is too thin."""
    thinnest = math.ceil(max(width, height) / _MAX_ASPECT_RATIO)
    return max(width, thinnest), max(height, thinnest)


class Positions:
    """A sequence's rotary positions. With M-RoPE they fall behind its count of tokens at each image."""

    def __init__(self, lags: Iterable[Iterable[int]] = ()) -> None:
        self.lags = [list(pair) for pair in lags]  # from this many tokens on, by this many positions

    def at(self, length: int) -> int:
        """That of the token after the first `length`."""
        return length - next((lag for end, lag in reversed(self.lags) if end <= length), 0)

    def place(self, length: int, rows: TileRows) -> Grid:
        """Those of rows that follow `length` tokens. Without M-RoPE there is one axis."""
        tile, first, count = rows.tile, length - rows.start, len(rows.embeddings)
        start = self.at(first)
        if tile.grid is None:
            return np.arange(count, dtype=np.int32)[None] + (start + rows.start)
        if rows.start + count == tile.tokens:
            self.lags.append([first + tile.tokens, first + tile.tokens - start - tile.span])
        return tile.grid(start)[:, rows.start : rows.start + count]

    def up_to(self, length: int) -> "Positions":
        return Positions(pair for pair in self.lags if pair[0] <= length)
