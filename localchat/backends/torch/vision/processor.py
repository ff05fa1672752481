"""What differs between families of vision models: how a picture is resized and cut up, and the tokens around it."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import transformers

from localchat.backends.vision import Tile, max_image_tokens
from localchat.errors import ModelError, first_line
from localchat.prompt.tokenizer import Tokenizer

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

TowerInputs = dict[str, Any]  # the tensors that a model's `get_image_features` takes


class FamilyProcessor(ABC):
    """Stands in for a family's full processor in transformers, as most of those need torchvision."""

    image_processor: ClassVar[str]  # the name of its class in transformers

    def __init__(self, path: Path, config: Any, tokenizer: Tokenizer, window: int) -> None:
        self._config, self._tokenizer, self._max_tokens = config, tokenizer, max_image_tokens(window)
        try:
            self._images = getattr(transformers, self.image_processor).from_pretrained(path, local_files_only=True)
        except (OSError, TypeError, ValueError) as error:
            raise ModelError(
                f"Cannot read the image processor's settings in {path}: {first_line(error)}.",
                "Download the model again.",
            ) from error

    @abstractmethod
    def layout(self, width: int, height: int) -> list[int | Tile]:
        """As `ImageEncoder.layout`."""

    @abstractmethod
    def tiles(self, picture: "Picture") -> list[TowerInputs]:
        """One for each tile of its layout."""

    def _resized(self, picture: "Picture", size: tuple[int, int], **options: Any) -> TowerInputs:
        """For sizes that the image processor would refuse to choose."""
        resized = picture.resize(size, self._images.resample)
        return dict(self._images(resized, do_resize=False, return_tensors="pt", **options))
