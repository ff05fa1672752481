"""A PDF's pages under their numbers: as text, or with an image for each page that has none."""

from msgspec import Struct, structs

from localchat.documents.errors import UnreadableError
from localchat.documents.formats import Parsed
from localchat.messages import Image
from localchat.text import plural

MAX_SCANNED_PAGES = 20  # of one PDF
_RENDERER = "localchat.documents.pdf.rendering:render_pages"
_NAMED_PAGES = 10
_PAGE = ", page "


class ParsedPdf(Struct, frozen=True):
    data: bytes
    pages: list[str]  # the text of each
    notes: list[str]

    @property
    def textless(self) -> list[int]:
        return [number for number, text in enumerate(self.pages, 1) if not text]

    def as_text(self) -> Parsed:
        missing = _listed("no text on {}, blank or scanned", self.textless)
        return self._joined({}, "")[0], [*missing, *self.notes]

    def with_images(self, name: str) -> tuple[Parsed, tuple[Image, ...]]:
        from localchat.documents.guard import parse_guarded

        rendered: dict[int, Image] = parse_guarded(_RENDERER, self.data, self.textless, MAX_SCANNED_PAGES)
        if not (rendered or any(self.pages)):
            raise UnreadableError("all of its pages are blank", "Scan or export it again.")
        rest = [number for number in self.textless if len(rendered) == MAX_SCANNED_PAGES and number > max(rendered)]
        missing = _listed(f"left out {{}} with no text, past the limit of {MAX_SCANNED_PAGES}", rest)
        text, images = self._joined(rendered, name)
        return (text, [*missing, *self.notes]), images

    def _joined(self, rendered: dict[int, Image], name: str) -> tuple[str, tuple[Image, ...]]:
        parts, images, size = [], [], 0
        for number, text in enumerate(self.pages, 1):
            if text or number in rendered:
                parts.append(f"[Page {number}]\n{text}")
                size += len(parts[-1]) + 2
            if number in rendered:
                images.append(structs.replace(rendered[number], name=f"{name}{_PAGE}{number}", at=size - 2))
        return "\n\n".join(parts), tuple(images)


def is_from(image: Image, file: str) -> bool:
    """Whether it is that file, or one of its pages."""
    return image.name == file or image.name.startswith(file + _PAGE)


def only_scanned() -> UnreadableError:
    return UnreadableError("this PDF has no text, so it is probably scanned", "Run it through OCR first.")


def _listed(note: str, pages: list[int]) -> list[str]:
    numbers = ", ".join(map(str, pages[:_NAMED_PAGES])) + (", ..." if len(pages) > _NAMED_PAGES else "")
    return [f"{note.format(plural(len(pages), 'page'))}: {numbers}"] if pages else []
