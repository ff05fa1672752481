"""Our limits on what Pillow opens. It keeps them for the whole process."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import PIL.Image
from PIL import PngImagePlugin

from localchat.documents.errors import UnreadableError

MAX_PIXELS = 110_000_000  # that are decoded; a phone's 108-megapixel photo has 12,000 by 9,000


@contextmanager
def pillow_limits() -> Iterator[None]:
    """Opening an image with too many pixels raises UnreadableError, once its header is read."""
    PIL.Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # it warns past this, and refuses twice this
    warnings.simplefilter("ignore", PIL.Image.DecompressionBombWarning)
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # editors keep whole documents in one chunk
    try:
        yield
    except PIL.Image.DecompressionBombError:
        limit = f"{MAX_PIXELS // 10**6} million pixels"
        raise UnreadableError(f"it has more than the limit of {limit}", "Scale it down, or crop it.") from None
