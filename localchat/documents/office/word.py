"""Turns a Word file's scripts, form fields, headers, footers and comments into plain runs of its body."""

import re

from lxml import etree

from localchat.documents import notation
from localchat.documents.office.package import Element, OfficePackage, add_child, attribute, write_scripts
from localchat.documents.office.word_numbering import prepare_numbering
from localchat.documents.office.word_symbols import write_symbols

_MARKS = {"superscript": notation.SUPERSCRIPT, "subscript": notation.SUBSCRIPT}
_NAMESPACE = b'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
_ON = ("1", "true", "on", None)


def prepare_word(package: OfficePackage, main: str) -> None:
    # anydoc goes by the namespace, which simple writers get wrong.
    package.parts[main] = re.sub(rb'xmlns:w="(?!http)[^"]*"', _NAMESPACE, package.parts[main], count=1)
    document = package.load(main)
    body = document.find("{*}body")
    seen = {""}
    for name in (*package.names(r"word/header\d*\.xml"), *package.names(r"word/footer\d*\.xml")):
        part = package.load(name)
        if (text := "".join(part.itertext()).strip()) not in seen:  # each section has its own copy
            seen.add(text)
            body.extend(_without_links(part))
    comments = [comment for name in package.names(r"word/comments\.xml") for comment in package.load(name)]
    _write_comments(document, {attribute(comment, "id"): comment for comment in comments})
    sheets = {name: package.load(name) for name in package.names(r"word/styles\.xml")}
    styles = {
        attribute(style, "styleId"): attribute(style.find("{*}rPr/{*}vertAlign"), "val")
        for sheet in sheets.values()
        for style in sheet.iterfind("{*}style")
    }
    notes = {name: package.load(name) for name in package.names(r"word/(foot|end)notes\.xml")}
    prepare_numbering(package, [document, *notes.values(), *sheets.values()])
    for name, sheet in sheets.items():
        package.save(name, sheet)
    for name, root in {main: document, **notes}.items():
        # anydoc drops table rows that are inside these.
        etree.strip_elements(root, "{*}sdtPr", "{*}sdtEndPr", "{*}customXmlPr")
        etree.strip_tags(root, "{*}sdt", "{*}sdtContent", "{*}customXml")
        write_symbols(root)
        _write_fields(root)
        for paragraph in root.iter("{*}p"):
            texts = [text for text in paragraph.iter(paragraph.tag[:-1] + "t") if text.text]
            own = (text for text in texts if next(text.iterancestors(paragraph.tag)) is paragraph)  # not a text box's
            write_scripts(own, lambda run: _mark(run, styles))
        package.save(name, root)


def _without_links(part: Element) -> Element:
    """In the body, their ids would name other targets."""
    for element in part.iter("{*}*"):
        for key in [key for key in element.attrib if "/relationships}" in key]:
            del element.attrib[key]
    return part


def _mark(run: Element, styles: dict[str | None, str | None]) -> str:
    own = attribute(run.find("{*}rPr/{*}vertAlign"), "val") or _shift(run)
    return _MARKS.get(own or styles.get(attribute(run.find("{*}rPr/{*}rStyle"), "val") or "") or "", "")


def _shift(run: Element) -> str | None:
    """A few characters that are raised or lowered by hand. Converters shift whole lines, only to align them."""
    position = attribute(run.find("{*}rPr/{*}position"), "val") or ""  # in half points
    if not re.fullmatch(r"-?\d+", position) or abs(int(position)) < 4 or len(run.findtext("{*}t", "")) > 3:
        return None
    if any(attribute(other.find("{*}rPr/{*}position"), "val") != position for other in run.getparent().iter(run.tag)):
        return "superscript" if int(position) > 0 else "subscript"
    return None


def _write_comments(document: Element, comments: dict[str | None, Element]) -> None:
    for reference in list(document.iter("{*}commentReference")):
        if (comment := comments.get(attribute(reference, "id"))) is not None:
            text = " ".join("".join(paragraph.itertext("{*}t")) for paragraph in comment.iter("{*}p"))
            _add_text(reference.getparent(), f" [Comment: {text}]")


def _write_fields(root: Element) -> None:
    """The form fields of Word 97, which keep their values out of the text."""
    for field in list(root.iter("{*}ffData")):
        run = field.getparent().getparent()
        if (box := field.find("{*}checkBox")) is not None:
            state = next((found for name in ("checked", "default") for found in box.iter("{*}" + name)), None)
            value = notation.checkbox(state is not None and attribute(state, "val") in _ON)
        elif (choices := field.find("{*}ddList")) is not None:
            entries = {str(index): attribute(entry, "val") for index, entry in enumerate(choices.iter("{*}listEntry"))}
            chosen = attribute(choices.find("{*}result"), "val") or attribute(choices.find("{*}default"), "val")
            value = entries.get(chosen or "0") or notation.BLANK_FIELD
        else:
            continue
        run.addprevious(before := run.makeelement(run.tag))
        _add_text(before, value)


def _add_text(run: Element, text: str) -> None:
    add_child(run, "t", text).set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
