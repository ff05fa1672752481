"""Reads a request's images, off the event loop. `read_image` bounds the decoders, and remembers the latest images."""

import asyncio
from collections.abc import Callable, Sequence

from localchat.messages import Image
from localchat.threads import in_thread
from localchat.wire.images import check_image_bytes, image_name, read_data_url


async def read_images(urls: Sequence[str], hold: Callable[[int], None]) -> list[Image]:
    """One after another, so that requests take turns. `hold` is given the size of each."""
    images: list[Image] = []
    for index, url in enumerate(urls):
        reading = in_thread(read_data_url, url, image_name(index))
        try:
            images.append(await asyncio.shield(reading))
        finally:  # a thread cannot be cancelled, so its request keeps its place in the queue until it ends
            await asyncio.gather(reading, return_exceptions=True)
        check_image_bytes(images)
        hold(len(images[-1].data))
    return images
