"""Qwen3.5 takes a picture at about its own size, as one tile whose tokens have a row and a column for a position."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from localchat.backends.torch.vision.processor import FamilyProcessor, TowerInputs
from localchat.backends.vision import Grid, Tile, thick_enough

if TYPE_CHECKING:
    from PIL.Image import Image as Picture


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
        """In tokens."""
        from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

        side, (width, height) = self._side, thick_enough(width, height)
        most = min(self._images.size["longest_edge"], self._max_tokens * side**2)
        least = min(self._images.size["shortest_edge"], most)
        height, width = smart_resize(height, width, side, least, most)
        rows = min(height // side, self._max_tokens)  # its rounding may go past the limit
        return rows, min(width // side, self._max_tokens // rows)


def _grid(rows: int, columns: int, start: int) -> Grid:
    return np.indices((1, rows, columns), np.int32).reshape(3, -1) + start
