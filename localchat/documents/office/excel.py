"""Shows a workbook's hidden cells, and turns its scripts, notes and formulas that have no result into plain text."""

import re

from localchat.documents import notation
from localchat.documents.office.package import Element, OfficePackage, add_child, attribute, write_scripts
from localchat.text import plural

_MARKS = {"superscript": notation.SUPERSCRIPT, "subscript": notation.SUBSCRIPT}
# A large sheet is loaded only if it may have something to change.
_CHANGEABLE = re.compile(rb"""hidden=["'](?:1|true)|vertAlign|</(?:\w+:)?f>(?!<(?:\w+:)?v>[^<])""")


def prepare_excel(package: OfficePackage, main: str) -> list[str]:
    """Returns notes for the user."""
    workbook = package.load(main)
    for sheet in workbook.iter("{*}sheet"):
        sheet.attrib.pop("state", None)
    package.save(main, workbook)
    uncomputed = 0
    for name in package.names(r"xl/(worksheets/[^/]+|sharedStrings)\.xml"):
        if _CHANGEABLE.search(package.parts[name]):
            root = package.load(name)
            for line in root.iter("{*}row", "{*}col"):
                line.attrib.pop("hidden", None)
            for string in root.iter("{*}si", "{*}is"):
                write_scripts(string.iterfind("{*}r/{*}t"), _mark)
            uncomputed += _write_formulas(root)
            package.save(name, root)
    note = f"no saved result for {plural(uncomputed, 'formula')}; to compute them, open and save it in a spreadsheet"
    return [note] if uncomputed else []


def cell_notes(package: OfficePackage, main: str) -> dict[str, list[str]]:
    """By sheet."""
    links = package.links(main)
    return {
        sheet.get("name", ""): [
            f"[Comment on {comment.get('ref')}: {' '.join(''.join(comment.itertext('{*}t')).split())}]"
            for name in package.links(links.get(attribute(sheet, "id") or "", "")).values()
            if name in package.parts and "comment" in name and name.endswith(".xml")
            for comment in package.load(name).iter("{*}comment")
        ]
        for sheet in package.load(main).iter("{*}sheet")
    }


def _mark(run: Element) -> str:
    return _MARKS.get(attribute(run.find("{*}rPr/{*}vertAlign"), "val") or "", "")


def _write_formulas(sheet: Element) -> int:
    """Programs that write workbooks compute nothing, and such a cell would look empty."""
    count = 0
    for formula in sheet.findall("{*}sheetData/{*}row/{*}c/{*}f"):
        cell = formula.getparent()
        if formula.text and not cell.findtext("{*}v") and cell.get("t") != "str":  # that is a result of ""
            del cell[:]
            cell.set("t", "inlineStr")
            add_child(add_child(cell, "is"), "t", f"={formula.text}")
            count += 1
    return count
