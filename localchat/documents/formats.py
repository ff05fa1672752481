"""Which parser a file needs. It is judged by its content first, and then by its name."""

from localchat.documents.errors import UnreadableError

Parsed = tuple[str, list[str]]  # the text, and notes on what could not be read

# Parsers are named, not imported: only the parser process loads their libraries.
HTML = "localchat.documents.html:parse_html"
_PDF = "localchat.documents.pdf.pages:parse_pdf"
_OFFICE = "localchat.documents.office.convert:parse_office"
PARSERS_BY_SUFFIX = {
    **dict.fromkeys(("html", "htm", "xhtml"), HTML),
    "eml": "localchat.documents.mail:parse_mail",
    "ipynb": "localchat.documents.notebook:parse_notebook",
}
_REFUSED = (
    ((b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a"), "an image", "Use the text in it instead."),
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
        return _PDF
    if data.startswith(b"PK\x03\x04"):
        return _OFFICE
    if not data and dot and suffix in ("pdf", "docx", "xlsx", "pptx"):
        raise UnreadableError("it is empty", "Save or download it again.")
    refuse_by_signature(data)
    return PARSERS_BY_SUFFIX.get(suffix) if dot else None


def refuse_by_signature(data: bytes) -> None:
    """For the kinds of file that have a better hint than that they are binary."""
    for signatures, kind, hint in _REFUSED:
        if data.startswith(signatures):
            raise UnreadableError(f"it is {kind}", hint)
