"""Images from the clipboard, and the files that hold them until they are sent.

A draft attaches only files. Each of these is named for its digest, so it can go once its chat has the image, and be
written again when an edit or the prompt history mentions it.
"""

import io
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from localchat import config
from localchat.chats.store import ChatStore
from localchat.documents.errors import UnreadableError
from localchat.documents.images import read_image
from localchat.errors import InputError, StorageError
from localchat.messages import Image
from localchat.server.state import owner_only
from localchat.threads import in_thread

SAVE_HINT = "Save the image as a file, and attach it with @."
_NAME = "the clipboard's image"
_DIGITS = 10
_FILE_NAME = re.compile(rf"clipboard-([0-9a-f]{{{_DIGITS}}})\.png")
_ABANDONED_SECONDS = 3600  # a newer file may be another running app's


def read_clipboard() -> Image | list[str] | None:
    """Its image, or on Windows the files that were copied. This blocks."""
    import PIL.Image
    from PIL import ImageGrab, ImageOps

    from localchat.documents.pillow_limits import pillow_limits

    try:
        with pillow_limits():  # on Linux, grabbing decodes too
            if not isinstance(found := ImageGrab.grabclipboard(), PIL.Image.Image):
                return found
            upright, file = ImageOps.exif_transpose(found), io.BytesIO()
            (upright.convert("RGB") if upright.mode == "CMYK" else upright).save(file, "PNG")
    except UnreadableError as error:
        raise error.about(_NAME) from None
    except PIL.UnidentifiedImageError:  # some programs give their text, whatever is asked for
        return None
    except NotImplementedError:
        raise InputError(
            "Pasting an image needs wl-paste on Wayland, or xclip on X11.",
            "Install wl-clipboard or xclip. Over SSH, copy the image here as a file, and attach it with @.",
        ) from None
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"Cannot read the clipboard: {str(error).rstrip('.')}.", SAVE_HINT) from None
    return read_image(file.getvalue(), _NAME)


class PastedFiles:
    """Files are written and removed on the event loop, so that none goes between being written and being mentioned."""

    def __init__(self, store: ChatStore) -> None:
        self._store = store
        self._folder = config.folder("cache") / "pasted"
        self._used: set[str] = set()  # by this app

    def add(self, image: Image) -> Path:
        path = self._folder / f"clipboard-{image.digest[:_DIGITS]}.png"
        try:
            self._write(path, image.data)
        except OSError as error:
            raise StorageError(f"Cannot write {path}: {error.strerror}.", SAVE_HINT) from None
        return path

    def restore(self, text: str) -> None:
        """Write those that `text` mentions, if they have gone and a chat has their image."""
        for found in _FILE_NAME.finditer(text):
            self._used.add(found[0])
            with suppress(OSError, StorageError):  # sending says that the mention names no file
                if not (path := self._folder / found[0]).exists():
                    self._write(path, self._store.image_data(found[1]))

    async def remove_unused(self, unsent: Callable[[], Iterable[str]]) -> None:
        """Those that neither a saved draft nor one of the `unsent` texts mentions."""
        with suppress(OSError, StorageError):  # the next time may work
            if not (paths := list(self._folder.iterdir())):
                return
            texts = [*await in_thread(self._store.drafts), *unsent()]
            wanted = {found[0] for text in texts for found in _FILE_NAME.finditer(text)}
            for path in (path for path in paths if path.name not in wanted):
                if path.name in self._used or time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink(missing_ok=True)

    def _write(self, path: Path, data: bytes) -> None:
        self._used.add(path.name)
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        try:
            with suppress(FileExistsError), open(path, "xb", opener=owner_only) as file:
                file.write(data)
        except OSError:
            path.unlink(missing_ok=True)  # or a part would be taken for the whole
            raise
