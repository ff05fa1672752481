"""Decodes an image, and writes it again as an upright, opaque PNG or JPEG. It runs in the parser process."""

import hashlib
import io
import math
from contextlib import suppress

import PIL.Image
import pillow_heif
from PIL import ExifTags, ImageChops, ImageCms, ImageFilter
from PIL.Image import Image as Bitmap
from PIL.Image import Transpose

from localchat.documents.errors import UnreadableError
from localchat.documents.images import Decoded
from localchat.documents.pillow_limits import pillow_limits
from localchat.messages import Image

MAX_KEPT_PIXELS = 2048 * 2048
# Pillow knows more formats, and for some of them it runs other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "HEIF", "BMP", "TIFF")
_PHOTO_FORMATS = ("JPEG", "MPO", "AVIF", "HEIF")  # these have lost detail already, and would be huge as PNG
_PLAIN_CHUNKS = (b"IHDR", b"IDAT", b"pHYs", b"sRGB", b"gAMA", b"cHRM")
_UPRIGHT = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
_WHITE, _GREY = 255, 128
_LIGHT = 224  # a grey from here up is lost on white
_STROKE_RADIUS = 7  # a shape that holds no square of this radius is a stroke
_STROKE_PIXELS = 20  # fewer are only the tips of wider shapes


def decode_image(data: bytes) -> Decoded:
    bitmap = _opened(data)
    is_photo, is_plain = bitmap.format in _PHOTO_FORMATS, _is_plain(bitmap, data)
    notes = ["left out all but its first page"] * (bitmap.format == "TIFF" and getattr(bitmap, "is_animated", False))
    bitmap.draft(None, _kept_size(*bitmap.size))  # a JPEG is decoded at a half or a quarter of its size
    bitmap.load()
    if is_plain:
        return _image(bitmap, data), notes
    turn, profile = _turn(bitmap), bitmap.info.get("icc_profile")
    bitmap = _in_eight_bits(bitmap)
    bitmap = bitmap.resize(_kept_size(*bitmap.size), PIL.Image.Resampling.LANCZOS)
    bitmap = _in_srgb(_opaque(bitmap), profile)
    return encoded(bitmap if turn is None else bitmap.transpose(turn), is_photo), notes


def encoded(bitmap: Bitmap, is_photo: bool) -> Image:
    bitmap.info.clear()
    file = io.BytesIO()
    if is_photo:
        bitmap.save(file, "JPEG", quality=90, subsampling="4:4:4")  # coloured print stays sharp
    else:
        bitmap.save(file, "PNG")
    return _image(bitmap, file.getvalue())


def _image(bitmap: Bitmap, data: bytes) -> Image:
    return Image(hashlib.sha256(data).hexdigest(), *bitmap.size, data=data)


def _opened(data: bytes) -> Bitmap:
    """Reads only the header."""
    pillow_heif.register_heif_opener()
    try:
        with pillow_limits():
            return PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
    except PIL.UnidentifiedImageError:
        raise UnreadableError("it is damaged, or a rare kind of image", "Save it again, as PNG or JPEG.") from None


def _is_plain(bitmap: Bitmap, data: bytes) -> bool:
    """Whether the file is in the right form already, with no metadata and nothing after its end."""
    if bitmap.mode not in ("RGB", "L") or bitmap.size != _kept_size(*bitmap.size):
        return False
    if bitmap.format == "JPEG":
        has_jfif_only = all(name == "APP0" and len(body) == 14 for name, body in getattr(bitmap, "applist", ()))
        return has_jfif_only and data.find(b"\xff\xd9", data.find(b"\xff\xda")) == len(data) - 2
    if bitmap.format != "PNG" or data[24] != 8:  # Pillow gives 16-bit colour as RGB too
        return False
    at = 8
    while data[at + 4 : at + 8] in _PLAIN_CHUNKS:
        at += int.from_bytes(data[at : at + 4]) + 12
    return data[at:] == b"\0\0\0\0IEND\xaeB`\x82"


def _kept_size(width: int, height: int) -> tuple[int, int]:
    scale = min(math.sqrt(MAX_KEPT_PIXELS / (width * height)), 1)
    return min(int(width * scale), MAX_KEPT_PIXELS) or 1, min(int(height * scale), MAX_KEPT_PIXELS) or 1


def _turn(bitmap: Bitmap) -> Transpose | None:
    """After `load`, in which HEIF and TIFF turn themselves and reset the tag."""
    with suppress(Exception):  # broken EXIF data is common, and raises every kind
        return _UPRIGHT.get(bitmap.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _in_eight_bits(bitmap: Bitmap) -> Bitmap:
    """As L, RGB, RGBA or CMYK."""
    if bitmap.mode.startswith(("I", "F")):
        return _scaled_grey(bitmap)
    mode = {"1": "L", "L": "L", "CMYK": "CMYK"}.get(bitmap.mode, "RGB")
    mode = "RGBA" if bitmap.has_transparency_data else mode
    return bitmap if bitmap.mode == mode else bitmap.convert(mode)


def _scaled_grey(bitmap: Bitmap) -> Bitmap:
    """`convert` would clip it. Only 16 bits have a known range, so 32-bit values are stretched over their own."""
    wide = bitmap if bitmap.mode == "I;16" else bitmap.convert("F")
    low, high = (0, 2**16 - 1) if bitmap.mode.startswith("I;16") else wide.getextrema()
    scale = 255 / (high - low or 1)  # type: ignore[operator]
    return wide.point(lambda value: (value - low) * scale + 0.5).convert("L")


def _opaque(bitmap: Bitmap) -> Bitmap:
    if bitmap.mode != "RGBA":
        return bitmap
    background = PIL.Image.new("RGB", bitmap.size, (_background(bitmap),) * 3)
    background.paste(bitmap, mask=bitmap)
    return background


def _background(bitmap: Bitmap) -> int:
    """White, unless that would hide all that is drawn, or light strokes such as a dark theme's print."""
    alpha, greys = bitmap.getchannel("A"), bitmap.convert("L")
    most = max(level for level, count in enumerate(alpha.histogram()) if count)
    drawn = _mask(alpha, most // 2 + 1)
    blur = ImageFilter.BoxBlur(_STROKE_RADIUS)
    wide = _mask(_mask(drawn.filter(blur), 255).filter(blur), 1)  # an erosion, then a dilation
    all_is_light = most and not any(greys.histogram(drawn)[:_LIGHT])
    light_strokes = sum(greys.histogram(ImageChops.subtract(drawn, wide))[_LIGHT:])
    return _GREY if all_is_light or light_strokes >= _STROKE_PIXELS else _WHITE


def _mask(band: Bitmap, least: int) -> Bitmap:
    return band.point([255 * (level >= least) for level in range(256)])


def _in_srgb(bitmap: Bitmap, profile: bytes | None) -> Bitmap:
    if bitmap.mode == "L":
        return bitmap
    if profile:
        with suppress(ImageCms.PyCMSError):  # it is broken, or is for another mode
            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(bitmap, io.BytesIO(profile), srgb, outputMode="RGB") or bitmap
    return bitmap.convert("RGB")
