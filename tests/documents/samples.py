"""Small PDF and office files."""

import io
import zipfile
import zlib
from pathlib import Path

from localchat.documents.read import read_bytes

FILES = Path(__file__).with_name("files")
_SCHEMAS = "http://schemas.openxmlformats.org"
WORD = f'xmlns:w="{_SCHEMAS}/wordprocessingml/2006/main" xmlns:m="{_SCHEMAS}/officeDocument/2006/math"'


def text_of(data, name="sample"):
    return read_bytes(data.encode() if isinstance(data, str) else data, name).text


def pdf(*pages, locked=False):
    return drawn_pdf(*(at(20, 100, text) * bool(text) for text in pages), locked=locked)


def at(x, y, text, size=10, font="F"):
    """Fonts F, M and S are Helvetica, Courier and Symbol."""
    return f"BT /{font} {size} Tf {x} {y} Td ({text}) Tj ET\n"


def drawn_pdf(*pages, locked=False, fields=(), listed=True, rotation=0, deflations=1):
    """Each page is a content stream. `fields` are the first page's widgets, which the catalog has `listed` or not."""
    font = b"<</Type/Font/Subtype/Type1/BaseFont/%s>>"
    objects = [b"", b"", font % b"Helvetica", font % b"Courier"]
    objects += [f"<</Type/Annot/Subtype/Widget/T(f{n}){field}>>".encode() for n, field in enumerate(fields)]
    widgets = b" ".join(b"%d 0 R" % number for number in range(5, len(objects) + 1))
    objects[0] = b"<</Type/Catalog/Pages 2 0 R%s>>" % (b"/AcroForm<</Fields[%s]>>" % widgets * bool(fields and listed))
    kids = []
    for content in pages:
        stream = content.encode() if isinstance(content, str) else content
        for _ in range(deflations):
            stream = zlib.compress(stream, 1)
        filters = b"/FlateDecode" * deflations
        objects.append(b"<</Length %d/Filter[%s]>>\nstream\n%s\nendstream" % (len(stream), filters, stream))
        page = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 600]/Resources<</Font<</F 3 0 R/M 4 0 R"
        page += b"/S %s>>>>" % (font % b"Symbol")
        objects.append(page + b"/Contents %d 0 R/Rotate %d/Annots[%s]>>" % (len(objects), rotation, widgets))
        kids.append(b"%d 0 R" % len(objects))
        widgets = b""
    objects[1] = b"<</Type/Pages/Kids[%s]/Count %d>>" % (b" ".join(kids), len(kids))
    data, table = b"%PDF-1.4\n", b"0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    lock = b"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(%s)/U(%s)>>/ID[(a)(a)]" % (b"o" * 32, b"u" * 32)
    trailer = b"trailer<</Size %d/Root 1 0 R%s>>\nstartxref\n%d\n%%%%EOF" % (len(objects) + 1, lock * locked, len(data))
    return data + b"xref\n0 %d\n" % (len(objects) + 1) + table + trailer


def zipped(parts):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return file.getvalue()


def parts_of(name):
    with zipfile.ZipFile(FILES / name) as archive:
        return {part: archive.read(part) for part in archive.namelist()}


def docx(body, prolog="", **parts):
    """With Word's own styles. Other parts are named as in `footnotes="<w:footnote..."`."""
    xml = {f"word/{name}.xml": f"<w:{name} {WORD}>{content}</w:{name}>" for name, content in parts.items()}
    document = f"{prolog}<w:document {WORD}><w:body>{body}</w:body></w:document>"
    return zipped(parts_of("maths.docx") | xml | {"word/document.xml": document})


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(text, style=""):
    return f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr>{run(text)}</w:p>'
