import gzip
import os

import pytest

from localchat.documents.read import Document, compose, read_bytes, read_path, read_paths
from localchat.errors import InputError
from localchat.messages import MAX_INPUT_BYTES
from tests.documents.samples import docx, paragraph, pdf


def test_a_pdf_has_page_numbers_and_a_note_on_pages_without_text():
    document = read_bytes(pdf("First", "", "Third"), "no-suffix")
    assert document.text == "[Page 1]\nFirst\n\n[Page 3]\nThird"
    assert document.notes == ("no-suffix: no text on 1 page, blank or scanned: 2",)


def test_a_word_file_keeps_its_structure_with_changes_accepted():
    changed = "<w:p><w:del><w:r><w:t>old</w:t></w:r></w:del><w:ins><w:r><w:t>new</w:t></w:r></w:ins></w:p>"
    table = f"<w:tbl><w:tr><w:tc>{paragraph('a')}</w:tc><w:tc>{paragraph('b')}</w:tc></w:tr></w:tbl>"
    data = docx(paragraph("Plan", "Heading2") + paragraph("R&amp;D", "ListBullet") + changed + table)
    assert read_bytes(data, "a.docx").text == "## Plan\n\n- R&D\n\nnew\n\n| a | b |"


def test_a_web_page_is_its_visible_text_in_the_encoding_that_it_names():
    page = """<meta charset="koi8-r"><style>p {}</style><h1>Мир</h1><p>a &amp;\n <b>b</b></p><script>x()</script>
    <ul><li>one<li>two</ul><pre>if x:\n    y</pre><table><tr><td>1<td>2</table>"""
    assert (
        read_bytes(page.encode("koi8-r"), "a.HTML").text == "# Мир\n\na & b\n\n- one\n- two\n\nif x:\n    y\n\n| 1 | 2"
    )


REFUSED = {
    "probably scanned": lambda: pdf("", ""),
    "locked with a password": lambda: pdf("x", locked=True),
    "PDF is damaged": lambda: b"%PDF-1.4 and no more",
    "unpacked, it is over the size limit": lambda: pdf("x", padding=MAX_INPUT_BYTES + 1),
    "over the size limit of 64 MiB": lambda: docx(" " * MAX_INPUT_BYTES),
    "damaged Word file": lambda: docx("&a;", prolog='<!DOCTYPE d [<!ENTITY a "b">]>'),
    "Word file has no text": lambda: docx(""),
    "other than .docx": lambda: docx("", part="xl/workbook.xml"),
    "password-locked Office file": lambda: b"\xd0\xcf\x11\xe0" + bytes(100),
    "compressed": lambda: gzip.compress(b"text"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_gives_the_name_and_the_cause(cause):
    with pytest.raises(InputError, match=f"Cannot read thing: .*{cause}"):
        read_bytes(REFUSED[cause](), "thing")


def test_a_missing_or_huge_file_is_refused_unread(tmp_path):
    with pytest.raises(InputError, match=r"huge\.txt: No such file"):
        read_path(tmp_path / "huge.txt")
    (tmp_path / "huge.txt").touch()
    os.truncate(tmp_path / "huge.txt", 2**36)
    with pytest.raises(InputError, match=r"huge\.txt: it is over the size limit"):
        read_path(tmp_path / "huge.txt")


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
