"""A PDF's pages as images."""

import math
from contextlib import closing

import pypdfium2 as pdfium

from localchat.documents.pixels import encoded
from localchat.messages import Image

# By area, as scanners and phones give a page any size in points. It is about 150 dpi for A4 or Letter.
_PAGE_PIXELS = 2**21
_MAX_SIDE = 8000
_BLANK_RANGE = 8  # of greys on a page that shows nothing


def render_pages(data: bytes, numbers: list[int], limit: int) -> dict[int, Image]:
    """Of the pages with these numbers, the first `limit` that are not blank."""
    images: dict[int, Image] = {}
    with closing(pdfium.PdfDocument(data)) as pdf:
        for number in numbers:
            with closing(pdf[number - 1]) as page:
                if image := _rendered(page):
                    images[number] = image
            if len(images) == limit:
                break
    return images


def _rendered(page: pdfium.PdfPage) -> Image | None:
    if not (pdfium.raw.FPDFPage_CountObjects(page) or pdfium.raw.FPDFPage_GetAnnotCount(page)):
        return None
    width, height = page.get_size()
    scale = min(math.sqrt(_PAGE_PIXELS / (width * height)), _MAX_SIDE / max(width, height))
    with closing(page.render(scale)) as rendered:
        bitmap = rendered.to_pil().convert("RGB")
    darkest, lightest = bitmap.convert("L").getextrema()
    return encoded(bitmap, is_photo=True) if lightest - darkest > _BLANK_RANGE else None
