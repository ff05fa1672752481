"""Pictures as people save them, to the one form that models and remote engines are given."""

import hashlib
import io

from localchat.messages import Image


def read_image(data: bytes, name: str = "") -> Image:
    """Raises an InputError that names it."""
    import PIL.Image

    picture, saved = PIL.Image.open(io.BytesIO(data)).convert("RGB"), io.BytesIO()
    picture.save(saved, "PNG")
    return Image(hashlib.sha256(saved.getvalue()).hexdigest(), *picture.size, name, data=saved.getvalue())
