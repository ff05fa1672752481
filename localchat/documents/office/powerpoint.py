"""Marks where each slide starts, and turns scripts into plain runs."""

from lxml import etree

from localchat.documents import notation
from localchat.documents.office.package import Element, OfficePackage, write_scripts

_MARKER = """<p:sp xmlns:p="{p}" xmlns:a="{a}"><p:nvSpPr><p:cNvPr id="0" name=""/><p:cNvSpPr txBox="1"/><p:nvPr/>
</p:nvSpPr><p:spPr/><p:txBody><a:p><a:pPr><a:buNone/></a:pPr><a:r><a:t>[Slide {number}]</a:t></a:r></a:p></p:txBody>
</p:sp>"""


def prepare_powerpoint(package: OfficePackage, main: str) -> None:
    links = package.links(main)
    entries = package.load(main).iterfind("{*}sldIdLst/{*}sldId")
    slides = [next(links.get(value) for key, value in entry.items() if key.endswith("}id")) for entry in entries]
    numbers = {name: number for number, name in enumerate(slides, 1)}
    for name in package.names(r"ppt/(slides|notesSlides)/[^/]+\.xml"):
        root = package.load(name)
        for paragraph in root.iter("{*}p"):
            write_scripts(paragraph.iterfind("{*}r/{*}t"), _mark)
        if name in numbers:
            namespace = etree.QName(root).namespace
            marker = _MARKER.format(
                p=namespace, a=namespace.replace("presentationml", "drawingml"), number=numbers[name]
            )
            root.find("{*}cSld/{*}spTree").insert(0, etree.fromstring(marker))
        package.save(name, root)


def _mark(run: Element) -> str:
    properties = run.find("{*}rPr")
    shift = float(properties.get("baseline", "0").rstrip("%")) if properties is not None else 0
    return notation.SUPERSCRIPT if shift > 0 else notation.SUBSCRIPT if shift < 0 else ""
