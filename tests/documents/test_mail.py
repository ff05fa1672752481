from email.message import EmailMessage

import pytest

from localchat.documents.read import read_bytes
from tests.documents.samples import FILES, text_of

NOTICE = (
    "From: office@example.org\nTo: members@example.org\nDate: Mon, 05 May 2025 09:00:00 +0000\nSubject: Fête moved\n\n"
    "The fête is now on Sunday, and entry is €4.\n\n[Attachment: map.bin]"
)


def message(subject, body, **options):
    mail = EmailMessage()
    mail["Subject"] = subject
    mail.set_content(body, **options)
    return mail


@pytest.mark.parametrize("line_end", ["\r\n", "\n"])
@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_headers_and_body_are_decoded_and_attachments_named(encoding, line_end):
    document = read_bytes((FILES / "notice.eml").read_text().replace("\n", line_end).encode(encoding), "a.eml")
    assert (document.text, document.notes) == (NOTICE, ("a.eml: left out 1 attachment: map.bin",))


@pytest.mark.parametrize(("text", "charset"), [("Привет", "koi8-r"), ("こんにちは", "iso-2022-jp"), ("čaj", "cp1250")])
@pytest.mark.parametrize("transfer", ["base64", "quoted-printable", "8bit"])
def test_a_body_is_read_in_its_charset(text, charset, transfer):
    mail = message(text, text, charset=charset, cte=transfer)
    assert text_of(bytes(mail), "a.eml") == f"Subject: {text}\n\n{text}"


@pytest.mark.parametrize("label", ["", "; charset=us-ascii", "; charset=x-unknown", "; charset=iso-8859-1"])
def test_a_missing_or_wrong_charset_loses_nothing(label):
    mail = f"From: José <not an address\nContent-Type: text/plain{label}\n\nLe café est “très” cher."
    assert text_of(mail.encode("cp1252"), "a.eml") == "From: José <not an address\n\nLe café est “très” cher."


def test_a_space_after_the_transfer_encoding_is_harmless():
    assert text_of("Subject: a\nContent-Transfer-Encoding: Base64 \n\naGk=", "a.eml") == "Subject: a\n\nhi"


def test_one_alternative_is_read_and_so_is_a_forwarded_message():
    mail = message("Fwd", "Open this in a browser.")
    mail.add_alternative("<p>Room is 20 m<sup>2</sup></p>", subtype="html")
    mail.add_attachment(message("Inner", "Hello"))
    assert (
        text_of(bytes(mail), "a.eml") == "Subject: Fwd\n\nRoom is 20 m^2\n\n[Attached message]\nSubject: Inner\n\nHello"
    )


def test_a_file_with_no_headers_is_text():
    assert text_of("Note: just text\n", "a.eml") == "Note: just text\n"
