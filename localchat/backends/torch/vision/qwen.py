"""Qwen3.5 takes a picture at about its own size, as one tile whose tokens have a row and a column for a position."""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from localchat.backends.torch.vision.processor import FamilyProcessor, TowerInputs
from localchat.backends.vision import Grid, Tile

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

_MAX_ASPECT_RATIO = 200  # that `smart_resize` takes


class QwenProcessor(FamilyProcessor):
    image_processor = "Qwen2VLImageProcessorPil"

    def layout(self, width: int, height: int) -> list[int | Tile]:
        rows, columns = self._shape(width, height)
        tile = Tile(rows * columns, max(rows, columns), partial(_grid, rows, columns))
        return [self._config.vision_start_token_id, tile, self._config.vision_end_token_id]

    def tiles(self, picture: "Picture") -> list[TowerInputs]:
        rows, columns = self._shape(*picture.size)
        return [self._resized(picture, (columns * self._side, rows * self._side))]

    @property
    def _side(self) -> int:
        """Of a token, in pixels."""
        return int(self._images.patch_size * self._images.merge_size)

    def _shape(self, width: int, height: int) -> tuple[int, int]:
        """In tokens. A strip that is too thin is stretched."""
        from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

        side, thinnest = self._side, math.ceil(max(width, height) / _MAX_ASPECT_RATIO)
        most = min(self._images.size["longest_edge"], self._max_tokens * side**2)
        least = min(self._images.size["shortest_edge"], most)
        height, width = smart_resize(max(height, thinnest), max(width, thinnest), side, least, most)
        rows = min(height // side, self._max_tokens)  # its rounding may go past the limit
        return rows, min(width // side, self._max_tokens // rows)


def _grid(rows: int, columns: int, start: int) -> Grid:
    return np.indices((1, rows, columns), np.int32).reshape(3, -1) + start
