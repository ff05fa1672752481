"""Finding the chats in zips and folders."""

import io
import json
import zipfile

import pytest

from localchat.chats.importing import files
from localchat.chats.importing.parsing import read_export
from localchat.chats.importing.report import ImportReport
from localchat.errors import InputError
from tests.chats.exports import chatgpt, gpt, sample


def export_of(title):
    return json.dumps(chatgpt(gpt("user", "Q"), id=title, title=title))


def zipped(entries, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def read(path):
    report = ImportReport()
    return [chat.title for chat in read_export(str(path), report)], report.notices()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "export.zip"


@pytest.mark.parametrize("unpacked", [False, True])
def test_every_part_is_found_among_the_other_files(path, unpacked):
    entries = {
        "my export/conversations-001.json": export_of("Two").encode("utf-16"),
        "my export/conversations-000.json": export_of("One"),
        "my export/conversations-002.json": "[]",
        "my export/inner/Conversations_1-chatgpt-0001.zip": zipped({"conversations.json": export_of("Three")}),
        "my export/renamed/mine.json": json.dumps(sample("open-webui")),
        "my export/shared_conversations.json": '[{"id": "1", "conversation_id": "One", "title": "One"}]',
        "my export/settings.json": '{"history": true}',
        "my export/a.png": b"\x89PNG",
        "my export/._conversations-000.json": b"\0\5\26\7",
        "__MACOSX/my export/conversations-000.json": b"\0\5\26\7",
    }
    path.write_bytes(zipped(entries))
    if unpacked:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(path := path.with_suffix(""))
    assert read(path) == (
        ["One", "Two", "Three", "Knots"],
        ["Did not import 3 other files: settings.json, shared_conversations.json, a.png."],
    )


GOOD = zipped({"conversations.json": export_of("One")}, zipfile.ZIP_STORED)


def with_header(offset, value):
    """With a field of the central directory changed."""
    at = GOOD.index(b"PK\1\2") + offset
    return GOOD[:at] + value + GOOD[at + len(value) :]


REFUSED = {
    "cut": (GOOD[:-30], "damaged or cut short"),
    "changed": (GOOD.replace(b"One", b"Two"), "damaged or cut short"),
    "locked": (with_header(8, b"\1"), "locked with a password"),
    "huge": (with_header(24, (2**31).to_bytes(4, "little")), "over the import limit"),
    "false size": (with_header(24, (9).to_bytes(4, "little")), "damaged or cut short"),
    "bzip2": (zipped({"conversations.json": "[]"}, zipfile.ZIP_BZIP2), "other than Deflate"),
    "empty": (zipped({}), "none of its files has chats"),
    "no chats": (zipped({"user.json": "{}"}), "none of its files has chats"),
    "bad part": (
        zipped({"conversations-0.json": export_of("One"), "conversations-1.json": "[{"}),
        "conversations-1.json, line 1: not valid JSON",
    ),
    "gzip": (b"\x1f\x8b\x08\0", "Unpack"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_zip_is_refused_by_name(path, case):
    data, told = REFUSED[case]
    path.write_bytes(data)
    with pytest.raises(InputError, match=told) as caught:
        read(path)
    assert "export.zip" in caught.value.cause and caught.value.hint


def test_any_wrong_byte_in_a_zip_is_refused_or_harmless(path):
    good = zipped({"conversations.json": export_of("One")})
    for at in range(len(good)):
        path.write_bytes(good[:at] + bytes([good[at] ^ 0xFF]) + good[at + 1 :])
        try:
            assert read(path)[0] == ["One"]
        except InputError as error:
            assert "export.zip" in error.cause


def test_the_limit_is_on_a_zips_chats_together_and_not_on_its_pictures(path, monkeypatch):
    monkeypatch.setattr(files, "MAX_IMPORT_BYTES", 1000)
    part = export_of("One").ljust(600)
    path.write_bytes(zipped({"conversations.json": part, "a.png": bytes(5000)}, zipfile.ZIP_STORED))
    assert read(path)[0] == ["One"]
    inner = zipped({"conversations.json": part})
    for too_much in (
        zipped({"conversations-0.json": part, "conversations-1.json": part}),
        zipped({"conversations-0.zip": inner, "conversations-1.zip": inner}),
        part.encode() * 2,
    ):
        path.write_bytes(too_much)
        with pytest.raises(InputError, match="over the import limit"):
            read(path)
