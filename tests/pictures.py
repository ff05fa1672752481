"""Pictures to show to models."""

import hashlib
import io

import PIL.Image
from PIL import ImageDraw, ImageFont

from localchat.messages import Image


def picture(text="4271", size=(320, 80)):
    """Black print on white."""
    drawn = PIL.Image.new("RGB", size, "white")
    font = ImageFont.load_default(max(min(size[1] * 0.6, size[0] / max(len(text), 1)), 1))
    ImageDraw.Draw(drawn).text((size[0] / 2, size[1] / 2), text, "black", font, anchor="mm")
    return drawn


def saved(drawn, kind="PNG", **options):
    file = io.BytesIO()
    drawn.save(file, kind, **options)
    return file.getvalue()


def image(text="4271", size=(320, 80), **fields):
    """As a message holds it."""
    data = saved(picture(text, size))
    return Image(hashlib.sha256(data).hexdigest(), *size, data=data, **fields)
