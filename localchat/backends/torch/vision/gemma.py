"""Gemma takes a picture as one tile. In all but the small Gemma 4 models, its tokens see each other."""

from typing import TYPE_CHECKING

from localchat.backends.limits import MAX_STEP_TOKENS
from localchat.backends.torch.vision.processor import FamilyProcessor, TowerInputs
from localchat.backends.vision import Tile

if TYPE_CHECKING:
    from PIL.Image import Image as Picture


class Gemma3Processor(FamilyProcessor):
    """Every picture becomes the same square."""

    image_processor = "Gemma3ImageProcessorPil"

    def layout(self, width: int, height: int) -> list[int | Tile]:
        config, gap = self._config, self._tokenizer.encode_text("\n\n")
        tile = Tile(config.mm_tokens_per_image, config.mm_tokens_per_image, is_causal=False)
        return [*gap, config.boi_token_id, tile, config.eoi_token_id, *gap]

    def tiles(self, picture: "Picture") -> list[TowerInputs]:
        return [{"pixel_values": self._images(picture, do_pan_and_scan=False, return_tensors="pt")["pixel_values"]}]


class Gemma4Processor(FamilyProcessor):
    """A picture keeps its shape, and is scaled up or down to a budget of tokens."""

    image_processor = "Gemma4ImageProcessorPil"

    def layout(self, width: int, height: int) -> list[int | Tile]:
        width, height = self._size(width, height)
        tokens = width * height // self._side**2
        return [self._config.boi_token_id, Tile(tokens, tokens, is_causal=self._is_causal), self._config.eoi_token_id]

    def tiles(self, picture: "Picture") -> list[TowerInputs]:
        inputs = self._resized(picture, self._size(*picture.size), **self._patching())
        is_real = inputs["image_position_ids"][0, :, 0] >= 0  # the rest is padding, which would only cost time
        return [{name: inputs[name][:, is_real] for name in ("pixel_values", "image_position_ids")}]

    def _patching(self) -> dict[str, int]:
        return {}

    @property
    def _is_causal(self) -> bool:
        return bool(self._config.text_config.use_bidirectional_attention != "vision")

    @property
    def _side(self) -> int:
        """Of a token, in pixels."""
        return int(self._images.patch_size * self._images.pooling_kernel_size)

    def _size(self, width: int, height: int) -> tuple[int, int]:
        from transformers.models.gemma4.image_processing_pil_gemma4 import get_aspect_ratio_preserving_size

        tokens = min(self._images.max_soft_tokens, self._max_tokens)
        tokens = tokens if self._is_causal else min(tokens, MAX_STEP_TOKENS)
        height, width = get_aspect_ratio_preserving_size(height, width, self._side, tokens, 1)
        return width, height


class Gemma4UnifiedProcessor(Gemma4Processor):
    """Its own image processor needs torchvision. That gives what Gemma 4's does with one large patch for each token."""

    def _patching(self) -> dict[str, int]:
        return {"patch_size": self._side, "pooling_kernel_size": 1}
