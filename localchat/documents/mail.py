"""An email's headers and body, with its attachments named."""

import codecs
from collections.abc import Iterator
from contextlib import suppress
from email import message_from_bytes, policy
from email.message import MIMEPart

from localchat.documents.decoding import decode
from localchat.documents.errors import UnreadableError
from localchat.documents.formats import Parsed
from localchat.documents.html import html_text
from localchat.text import plural

_HEADERS = ("From", "To", "Cc", "Bcc", "Date", "Subject")
# Mail programs read these labels as the larger encodings that mail really uses.
_SUPERSETS = {"iso-8859-1": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932", "ks_c_5601-1987": "cp949"}
_SIGNATURES = ("application/pgp-signature", "application/pkcs7-signature", "application/x-pkcs7-signature")
_NAMED_ATTACHMENTS = 5


def parse_mail(data: bytes) -> Parsed:
    """A file with no headers is given as text."""
    if data.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # an editor saved it
        data = decode(data).encode()
    message = message_from_bytes(data.lstrip(), policy=policy.default)
    if not any(name in message for name in (*_HEADERS, "Content-Type")):
        return decode(data), []
    left_out: list[str] = []
    text = _message_text(message, left_out)
    names = ", ".join(left_out[:_NAMED_ATTACHMENTS]) + (", ..." if len(left_out) > _NAMED_ATTACHMENTS else "")
    return text, [f"left out {plural(len(left_out), 'attachment')}: {names}"] if left_out else []


def _message_text(message: MIMEPart, left_out: list[str]) -> str:
    headers = [
        _header(wanted, raw) for wanted in _HEADERS for name, raw in message.raw_items() if name.title() == wanted
    ]
    return "\n\n".join(filter(None, ["\n".join(headers), *_body(message, left_out)]))


def _header(name: str, raw: str) -> str:
    # Parsed as free text, since the strict parsers drop what they take for a malformed address or date.
    text = _text(raw.encode("ascii", "surrogateescape"), "ascii")
    return f"{name}: " + " ".join(str(policy.default.header_fetch_parse("Comments", text)).split())


def _body(part: MIMEPart, left_out: list[str]) -> Iterator[str]:
    kind, payload = part.get_content_type(), part.get_payload()
    children = [child for child in payload if isinstance(child, MIMEPart)] if part.is_multipart() else []
    if children and kind == "multipart/alternative":
        # The HTML has the tables and list numbers, and the plain part is often only a pointer to it.
        ranked = sorted(children, key=_preference)
        yield from next(filter(any, (list(_body(child, left_out)) for child in ranked)), [])
    elif children and kind in ("message/rfc822", "message/global"):
        yield f"[Attached message]\n{_message_text(children[0], left_out)}"
    elif children:
        for child in children:
            yield from _body(child, left_out)
    elif part.get_content_maintype() in ("text", "multipart") and not part.is_attachment():
        if transfer := part["Content-Transfer-Encoding"]:  # with a space after it, the library would decode nothing
            part.replace_header("Content-Transfer-Encoding", transfer.cte)
        data = part.get_payload(decode=True)
        text = _text(data if isinstance(data, bytes) else b"", part.get_content_charset("ascii"))
        yield html_text(text) if kind == "text/html" else text.replace("\r\n", "\n").strip("\n").rstrip()
    elif kind not in _SIGNATURES:
        left_out.append(" ".join((part.get_filename() or kind).split()))
        yield f"[Attachment: {left_out[-1]}]"


def _preference(part: MIMEPart) -> int:
    return 0 if part.is_multipart() else {"text/html": 0, "text/plain": 1}.get(part.get_content_type(), 2)


def _text(data: bytes, charset: str) -> str:
    """A part whose charset is missing, unknown or wrong is read as a text file is."""
    with suppress(LookupError, ValueError):
        return data.decode(_SUPERSETS.get(charset, charset))
    with suppress(UnreadableError):
        return decode(data)
    return ""
