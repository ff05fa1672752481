"""Which parser a file needs. It is judged by its content first, and then by its name."""

import re

from localchat.documents.errors import UnreadableError

Parsed = tuple[str, list[str]]  # the text, and notes on what could not be read

# Parsers are named, not imported: only the parser process loads their libraries.
HTML = "localchat.documents.html:parse_html"
PDF = "localchat.documents.pdf.pages:parse_pdf"
_OFFICE = "localchat.documents.office.convert:parse_office"
PARSERS_BY_SUFFIX = {
    **dict.fromkeys(("html", "htm", "xhtml"), HTML),
    "eml": "localchat.documents.mail:parse_mail",
    "ipynb": "localchat.documents.notebook:parse_notebook",
}
# A text may start with "BM" too, so that signature goes on to the size of the header.
_IMAGE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBPVP8|BM.{12}[\x0c(48@l|]\0{3}|II[*+]\0|MM\0[*+]"
    rb"|\0.{3}ftyp(?:hei[cxms]|hev[cxms]|m[is]f1|avi[fs])",
    re.DOTALL,
)
_NEVER_EMPTY = ("pdf", "docx", "xlsx", "pptx", "jpg", "jpeg", "png", "webp", "heic", "gif")
_REFUSED = (
    ((b"\x1f\x8b", b"\xfd7zXZ", b"7z\xbc\xaf", b"\x28\xb5\x2f\xfd", b"Rar!\x1a"), "compressed", "Unpack it first."),
    (
        (b"\xd0\xcf\x11\xe0",),
        "an old or password-locked Office file",
        "Save it as .docx, .xlsx, .pptx or .eml, with no password.",
    ),
)


def parser_for(data: bytes, name: str) -> str | None:
    """As "module:function", or None for plain text. Raises UnreadableError for a kind that has no parser."""
    _, dot, suffix = name.lower().rpartition(".")
    if data.startswith(b"%PDF-") or (dot + suffix == ".pdf" and b"%PDF-" in data[:1024]):
        return PDF
    if data.startswith(b"PK\x03\x04"):
        return _OFFICE
    if not data and dot and suffix in _NEVER_EMPTY:
        raise UnreadableError("it is empty", "Save or download it again.")
    refuse_by_signature(data)
    return PARSERS_BY_SUFFIX.get(suffix) if dot else None


def is_image(data: bytes) -> bool:
    return _IMAGE.match(data) is not None


def refuse_by_signature(data: bytes) -> None:
    """For the kinds of file that have a better hint than that they are binary."""
    if is_image(data):
        raise UnreadableError("it is an image", "Use the text in it instead.")
    for signatures, kind, hint in _REFUSED:
        if data.startswith(signatures):
            raise UnreadableError(f"it is {kind}", hint)
