"""SmolVLM and Idefics3 cut a picture into a grid of squares, and follow those with all of it in one square."""

import math
from typing import TYPE_CHECKING

from localchat.backends.torch.vision.processor import FamilyProcessor, TowerInputs
from localchat.backends.vision import Tile

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

_EDGE = "<fake_token_around_image>"


class SmolVlmProcessor(FamilyProcessor):
    image_processor = "Idefics3ImageProcessorPil"  # SmolVLM's own is a copy of it

    def layout(self, width: int, height: int) -> list[int | Tile]:
        _, rows, columns = self._images.get_number_of_image_patches(height, width, {"size": self._size})
        tokens = (self._side // self._config.vision_config.patch_size // self._config.scale_factor) ** 2
        labels = [
            ("\n" if row and not column else "") + f"{_EDGE}<row_{row + 1}_col_{column + 1}>"
            for row in range(rows)
            for column in range(columns)
        ]
        labels.append(("\n\n" if rows else "") + f"{_EDGE}<global-img>")
        parts: list[int | Tile] = []
        for label in labels:
            parts += [*self._tokenizer.encode_prompt(label), Tile(tokens, tokens)]
        return [*parts, *self._tokenizer.encode_prompt(_EDGE)]

    def tiles(self, picture: "Picture") -> list[TowerInputs]:
        squares = self._images(picture, do_resize=True, size=self._size, do_pad=False, return_tensors="pt")
        return [{"pixel_values": square} for square in squares["pixel_values"].split(1, dim=1)]

    @property
    def _side(self) -> int:
        return int(self._images.max_image_size["longest_edge"])

    @property
    def _size(self) -> dict[str, int]:
        """Whole squares, as in the published settings. With any other size, the processor miscounts them."""
        return {"longest_edge": math.ceil(self._images.size["longest_edge"] / self._side) * self._side}
