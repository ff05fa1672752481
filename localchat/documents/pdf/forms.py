"""What was filled in on a page: the values of form fields, and text typed onto it. Neither is in the page's text."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pypdfium2 as pdfium

from localchat.documents import notation
from localchat.documents.pdf.words import Word, shown

_TICKED_KINDS = (pdfium.raw.FPDF_FORMFIELD_CHECKBOX, pdfium.raw.FPDF_FORMFIELD_RADIOBUTTON)
_CHOICE_KINDS = (pdfium.raw.FPDF_FORMFIELD_COMBOBOX, pdfium.raw.FPDF_FORMFIELD_LISTBOX)
_SIZE = 10.0
_LABEL_REACH = 3 * _SIZE


@contextmanager
def opened_form(pdf: pdfium.PdfDocument) -> Iterator[object]:
    """PDFium's handle. pypdfium2 gives none for a file that lists no fields, but merged files still have them."""
    config = pdfium.raw.FPDF_FORMFILLINFO(version=2)  # must outlive the handle
    form = pdfium.raw.FPDFDOC_InitFormFillEnvironment(pdf, config)
    try:
        yield form
    finally:
        pdfium.raw.FPDFDOC_ExitFormFillEnvironment(form)


def with_fields(words: list[Word], page: pdfium.PdfPage, form: object, rotation: int) -> list[Word]:
    """Puts each value where a reader would come to it: in its line, or else under the text above it."""
    labels, words = words, list(words)
    pdfium.raw.FORM_OnAfterLoadPage(page, form)  # finds the fields that are not listed
    try:
        fields = sorted(_fields(page, form, rotation), key=lambda found: (-found[0].baseline, found[0].left))
    finally:
        pdfium.raw.FORM_OnBeforeClosePage(page, form)
    for field, bottom, name in fields:
        # A label may be level with any part of a tall field.
        if near := [word for word in words if bottom - 0.4 * _SIZE < word.baseline < field.baseline + 0.9 * _SIZE]:
            field.baseline = min(near, key=lambda word: abs(word.baseline - field.baseline)).baseline
        line = [word for word in near if word.is_level_with(field)]
        if name and not any(abs(word.baseline - field.baseline) < _LABEL_REACH for word in labels):
            field.text = f"{name}: {field.text}"
        if to_left := [word for word in line if word.left < field.left]:
            index = words.index(max(to_left, key=lambda word: word.left)) + 1
        elif line:
            index = words.index(first := min(line, key=lambda word: word.left))
            field.before, first.before = "\n", " "
        else:
            above = [word for word in words if word.baseline > field.baseline]
            last = min(above, key=lambda word: (round(word.baseline), -word.left), default=None)
            index, field.before = words.index(last) + 1 if last else 0, "\n"
        words.insert(index, field)
        if index + 1 < len(words) and not words[index + 1].is_level_with(field):
            words[index + 1].before = "\n"
    return words


def _fields(page: pdfium.PdfPage, form: object, rotation: int) -> Iterator[tuple[Word, float, str]]:
    """Each with its lower edge and its name."""
    box = pdfium.raw.FS_RECTF()
    for index in range(pdfium.raw.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium.raw.FPDFPage_GetAnnot(page, index)
        kind, value, name = pdfium.raw.FPDFAnnot_GetSubtype(annotation), "", ""
        if kind == pdfium.raw.FPDF_ANNOT_FREETEXT:
            value = _string(pdfium.raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
        elif kind == pdfium.raw.FPDF_ANNOT_WIDGET:
            value = _value(form, annotation)
            name = _string(pdfium.raw.FPDFAnnot_GetFormFieldAlternateName, form, annotation)
            name = name or _string(pdfium.raw.FPDFAnnot_GetFormFieldName, form, annotation)
        hidden = pdfium.raw.FPDFAnnot_GetFlags(annotation) & pdfium.raw.FPDF_ANNOT_FLAG_HIDDEN
        pdfium.raw.FPDFAnnot_GetRect(annotation, box)
        pdfium.raw.FPDFPage_CloseAnnot(annotation)
        if value and not hidden:
            xs, ys = zip(shown(box.left, box.bottom, rotation), shown(box.right, box.top, rotation), strict=True)
            baseline = max(sum(ys) / 2, max(ys) - 1.2 * _SIZE) - 0.3 * _SIZE
            yield Word(value, " ", min(xs), max(xs), baseline, _SIZE, is_field=True), min(ys), name


def _value(form: object, annotation: object) -> str:
    kind = pdfium.raw.FPDFAnnot_GetFormFieldType(form, annotation)
    if kind in _TICKED_KINDS:
        return notation.checkbox(pdfium.raw.FPDFAnnot_IsChecked(form, annotation))
    if kind not in (*_CHOICE_KINDS, pdfium.raw.FPDF_FORMFIELD_TEXTFIELD):
        # A radio button that a merge has parted from its group has no kind, but still has its state.
        state = _string(pdfium.raw.FPDFAnnot_GetStringValue, annotation, b"AS") if kind <= 0 else ""
        return state and notation.checkbox(state != "Off")
    if pdfium.raw.FPDFAnnot_GetFormFieldFlags(form, annotation) & pdfium.raw.FPDF_FORMFLAG_TEXT_PASSWORD:
        return "(hidden)"
    chosen = [
        _string(pdfium.raw.FPDFAnnot_GetOptionLabel, form, annotation, option)
        for option in range(pdfium.raw.FPDFAnnot_GetOptionCount(form, annotation) if kind in _CHOICE_KINDS else 0)
        if pdfium.raw.FPDFAnnot_IsOptionSelected(form, annotation, option)
    ]
    value = ", ".join(chosen) or _string(pdfium.raw.FPDFAnnot_GetFormFieldValue, form, annotation)
    return value or notation.BLANK_FIELD


def _string(getter: Callable[..., int], *arguments: object) -> str:
    size = getter(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    getter(*arguments, buffer, size)
    return " ".join(bytes(buffer).decode("utf-16-le", "replace").rstrip("\0").split())
