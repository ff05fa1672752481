import gzip
import os

import pytest

from localchat.documents.errors import UnreadableError
from localchat.documents.read import Document, compose, read_bytes, read_file, read_path, read_paths
from localchat.errors import InputError
from localchat.messages import MAX_INPUT_BYTES
from tests.documents.samples import FILES, docx, pdf, zipped

REFUSED = {
    "probably scanned": lambda: pdf("", ""),
    "locked with a password": lambda: pdf("x", locked=True),
    "PDF is damaged": lambda: b"%PDF-1.4 and no more",
    "unpacked, it is over the size limit of 64 MiB": lambda: docx(" " * MAX_INPUT_BYTES),
    "damaged Word file": lambda: docx("&a;", prolog='<!DOCTYPE d [<!ENTITY a "b">]>'),
    "Word file has no text": lambda: docx(""),
    "other than .docx": lambda: zipped({"notes.txt": "text"}),
    "damaged office file or zip archive": lambda: (FILES / "budget.xlsx").read_bytes()[:3000],
    "password-locked Office file": lambda: b"\xd0\xcf\x11\xe0" + bytes(100),
    "compressed": lambda: gzip.compress(b"text"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_gives_the_name_and_the_cause(cause):
    with pytest.raises(InputError, match=f"Cannot read thing: .*{cause}"):
        read_bytes(REFUSED[cause](), "thing")


def test_a_failed_export_is_refused_but_an_empty_text_is_not():
    assert read_bytes(b"", "a.txt").text == ""
    with pytest.raises(InputError, match=r"a\.xlsx: it is empty"):
        read_bytes(b"", "a.xlsx")


def test_a_missing_or_huge_file_is_refused_unread(tmp_path):
    with pytest.raises(InputError, match=r"huge\.txt: No such file"):
        read_path(tmp_path / "huge.txt")
    (tmp_path / "huge.txt").touch()
    os.truncate(tmp_path / "huge.txt", 2**36)
    with pytest.raises(InputError, match=r"huge\.txt: it is over the size limit"):
        read_path(tmp_path / "huge.txt")


def test_read_file_reads_html_as_text_and_raises_the_cause_alone(tmp_path):
    (tmp_path / "a.html").write_text("<p>text</p>")
    assert read_file(tmp_path / "a.html") == Document(str(tmp_path / "a.html"), "text")
    (tmp_path / "a.png").write_bytes(b"\x89PNG")
    with pytest.raises(UnreadableError, match="it is an image"):
        read_file(tmp_path / "a.png")
    with pytest.raises(FileNotFoundError):
        read_file(tmp_path / "missing")


def test_a_folder_honours_gitignore_and_names_what_it_could_not_read(tmp_path):
    files = {
        ".git/HEAD": b"x",
        ".gitignore": "*.log\r\nbuild/\r\n".encode("utf-16"),
        "outside.txt": b"secret",
        "src/.env": b"secret",
        "src/.gitignore": b"!keep.log",
        "src/build/out.txt": b"secret",
        "src/drop.log": b"secret",
        "src/keep.log": b"kept",
        "src/logo.png": b"\x89PNG",
        "src/web/a.html": b"<b>source</b>",
    }
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    (tmp_path / "src/link.txt").symlink_to(tmp_path / "outside.txt")
    (tmp_path / "src/loop").symlink_to(tmp_path / "src")
    document = read_path(tmp_path / "src")
    assert document.text == '<file name="keep.log">\nkept\n</file>\n\n<file name="web/a.html">\n<b>source</b>\n</file>'
    assert document.notes == (f"{tmp_path / 'src'}: left out 1 file: logo.png (it is an image)",)


def test_documents_come_before_the_question():
    documents = [Document("a.txt", "one\n"), Document("", "piped\n")]
    assert compose(documents, "Why?") == '<file name="a.txt">\none\n</file>\n\npiped\n\nWhy?'


def test_many_files_are_read_no_further_than_the_limit(tmp_path):
    (half := tmp_path / "half.txt").write_bytes(b"x" * (MAX_INPUT_BYTES // 2 + 1))
    with pytest.raises(InputError, match="together they are over the size limit"):
        read_paths([half, half, tmp_path / "never opened.txt"])
