import re

import pytest

from localchat.documents.read import read_bytes, read_file
from tests.documents.samples import FILES, docx, paragraph, parts_of, run, text_of, zipped

RAISED, LOWERED = '<w:vertAlign w:val="superscript"/>', '<w:vertAlign w:val="subscript"/>'
EXPECTED = {
    "maths.docx": "# Dye bath\n\nAdd $\\frac{1}{2}$ cup of salt.\n\nThe vat's floor is $r^{2}+\\sqrt{9}$ tiles.\n\n"
    "Dilute the stock 10^3 times.",
    "numbered.docx": "# Allotment rules\n\n4. Keep the paths clear.\n5. Fires are allowed only:\n  (a) after dusk;\n"
    "  (b) in the iron bin.\n\nRule 5(b) does not apply in winter.\n\n6. Lock the gate.",
    "merged-cells.docx": "| Room | Morning | Noon | Evening |\n| Hall | choir | lunch | chess |\n"
    "| Loft | closed |  | pottery |",
    "budget.xlsx": "[Sheet: Fair]\n| Entry | Day | In | Out |\n| Raffle | 2025-05-17 | 120 |  |\n"
    "| Paint | 2025-05-03 |  | 45 |\n| Left |  | 75 |  |\n\n[Sheet: Rates]\n| Stall fee | 15% |",
    "talk.pptx": "[Slide 1]\n## Why hens\n\n- Eggs\n- Fewer slugs\n\nNotes: Mention the fox.\n\n"
    "[Slide 2]\n## Next steps\n\n- Order the mesh\n\n| Task | Month |\n| Fence | March |",
}


@pytest.mark.parametrize("name", EXPECTED)
def test_an_office_file_reads_as_it_is_shown(name):
    assert read_file(FILES / name).text == EXPECTED[name]


def cell(text, properties=""):
    return f"<w:tc><w:tcPr>{properties}</w:tcPr>{paragraph(text)}</w:tc>"


def test_a_word_file_keeps_its_structure_with_changes_accepted():
    changed = f"<w:p><w:del>{run('old')}</w:del><w:ins>{run('new')}</w:ins></w:p>"
    table = f"<w:tbl><w:tr>{cell('a')}{cell('b')}</w:tr></w:tbl>"
    data = docx(paragraph("Plan", "Heading2") + paragraph("R&amp;D", "ListBullet") + changed + table)
    assert text_of(data) == "## Plan\n\n- R&D\n\nnew\n\n| a | b |"


def test_a_word_file_needs_no_part_but_its_text():
    xml = '<w:document xmlns:w="w"><w:body><w:p><w:r><w:t>bare</w:t></w:r></w:p></w:body></w:document>'
    assert text_of(zipped({"word/document.xml": xml})) == "bare"


def test_what_people_wrote_is_not_escaped():
    assert text_of(docx(paragraph(r"1. C:\dir_a [x] costs $5*2 or $6*2"))) == r"1. C:\dir_a [x] costs $5*2 or $6*2"


def test_scripts_are_written_out_even_when_split_over_runs():
    runs = run("H") + run("2", LOWERED) + run("O, 10") + run("-", RAISED) + run("3", RAISED + "<w:b/>")
    assert text_of(docx(f"<w:p>{runs}{run(', 1')}{run('st', RAISED)}</w:p>")) == "H_{2}O, 10^-3, 1st"


def test_cells_keep_their_columns_beside_merged_and_missing_ones():
    rows = [
        cell("Hall", '<w:vMerge w:val="restart"/>') + cell("a") + cell("b"),
        cell("", "<w:vMerge/>") + cell("wide", '<w:gridSpan w:val="2"/>'),
        '<w:trPr><w:gridBefore w:val="2"/></w:trPr>' + cell("c"),
    ]
    table = "<w:tbl>" + "".join(f"<w:tr>{row}</w:tr>" for row in rows) + "</w:tbl>"
    assert text_of(docx(table)) == "| Hall | a | b |\n|  | wide |  |\n|  |  | c |"


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ('<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>', "[x]"),
        ('<w:checkBox><w:default w:val="1"/><w:checked w:val="0"/></w:checkBox>', "[ ]"),
        ('<w:ddList><w:result w:val="1"/><w:listEntry w:val="Red"/><w:listEntry w:val="Blue"/></w:ddList>', "Blue"),
    ],
)
def test_a_word_form_field_has_its_value(field, value):
    begin = f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData>{field}</w:ffData></w:fldChar></w:r>'
    data = docx(f'<w:p>{run("Choice: ")}{begin}<w:r><w:fldChar w:fldCharType="end"/></w:r></w:p>')
    assert text_of(data) == f"Choice: {value}"


def test_boxes_drawn_with_a_symbol_font_are_ticked_or_not():
    boxes = [f'<w:r><w:sym w:font="Wingdings" w:char="{code}"/></w:r>' for code in ("F0FE", "F0A8")]
    assert text_of(docx(f"<w:p>{boxes[0]}{run(' Yes ')}{boxes[1]}{run(' No')}</w:p>")) == "[x] Yes [ ] No"


def test_text_boxes_and_content_controls_are_read_once():
    box = f"<w:txbxContent>{paragraph('Boxed')}</w:txbxContent>"
    shape = (
        '<w:r><mc:AlternateContent xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
        ' xmlns:wps="http://schemas.microsoft.com/office/word/2010/wordprocessingShape">'
        f'<mc:Choice Requires="wps"><w:drawing><wps:txbx>{box}</wps:txbx></w:drawing></mc:Choice>'
        f"<mc:Fallback><w:pict>{box}</w:pict></mc:Fallback></mc:AlternateContent></w:r>"
    )
    row = f"<w:tr><w:sdt><w:sdtContent>{cell('Filled')}</w:sdtContent></w:sdt>{cell('b')}</w:tr>"
    body = f"<w:p><w:smartTag>{run('Tagged')}</w:smartTag>{shape}</w:p>"
    body += f"<w:tbl><w:sdt><w:sdtContent>{row}</w:sdtContent></w:sdt></w:tbl>"
    assert text_of(docx(body)) == "Tagged\n\nBoxed\n\n| Filled | b |"


def test_footnotes_comments_headers_and_footers_are_read():
    references = '<w:r><w:footnoteReference w:id="7"/></w:r><w:r><w:commentReference w:id="0"/></w:r>'
    data = docx(
        f"<w:p>{run('Body')}{references}</w:p>",
        footnotes=f'<w:footnote w:id="7">{paragraph("Source")}</w:footnote>',
        comments=f'<w:comment w:id="0">{paragraph("Sure?")}</w:comment>',
        header1=paragraph("Top"),
        header2=paragraph("Top"),
        footer1=paragraph("Bottom"),
    )
    assert text_of(data) == "Body[footnote 1] [Comment: Sure?]\n\nTop\n\nBottom\n\n[footnote 1] Source"


def test_a_lone_sheet_has_its_name_its_hidden_rows_and_formulas_that_were_never_computed():
    parts = parts_of("budget.xlsx")
    parts["xl/workbook.xml"] = re.sub(rb'<sheet [^>]*"Rates"[^>]*>', b"", parts["xl/workbook.xml"])
    rows = b'<row r="1" hidden="1"><c r="A1"><v>2</v></c><c r="B1"><f>A1*2</f><v/></c></row>'
    sheet = "xl/worksheets/sheet1.xml"
    parts[sheet] = re.sub(rb"(?s)(?<=<sheetData>).*(?=</sheetData>)", rows, parts[sheet])
    document = read_bytes(zipped(parts), "a.xlsx")
    assert document.text == "[Sheet: Fair]\n| 2 | =A1*2 |"
    assert document.notes[0].startswith("a.xlsx: no saved result for 1 formula")


def test_a_script_on_a_slide_is_written_out():
    raised = b'Eggs</a:t></a:r><a:r><a:rPr baseline="30000"/><a:t>2</a:t>'
    parts = {name: data.replace(b"Eggs</a:t>", raised) for name, data in parts_of("talk.pptx").items()}
    assert "\n- Eggs^2\n" in text_of(zipped(parts))


def numbered(levels, *items):
    """Lists 1 and 2 share one definition. Each item is its list and its level."""
    definition = "".join(
        f'<w:lvl w:ilvl="{index}"><w:start w:val="1"/><w:numFmt w:val="{style}"/><w:lvlText w:val="{label}"/></w:lvl>'
        for index, (style, label) in enumerate(levels)
    )
    lists = "".join(f'<w:num w:numId="{key}"><w:abstractNumId w:val="0"/></w:num>' for key in (1, 2))
    body = "".join(
        f'<w:p><w:pPr><w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{key}"/></w:numPr></w:pPr>{run("x")}</w:p>'
        for key, level in items
    )
    return text_of(docx(body, numbering=f'<w:abstractNum w:abstractNumId="0">{definition}</w:abstractNum>{lists}'))


def test_lists_that_share_a_definition_count_on():
    assert numbered([("decimal", "%1.")], (1, 0), (2, 0), (1, 0)) == "1. x\n2. x\n3. x"


@pytest.mark.parametrize(
    ("style", "second", "twelfth"),
    [("decimalZero", "02", "12"), ("russianLower", "б", "м"), ("chineseCounting", "二", "十二")],
)
def test_a_label_is_in_the_format_that_word_shows(style, second, twelfth):
    lines = numbered([("upperRoman", "%1"), (style, "%1.%2")], (1, 0), *[(1, 1)] * 12).split("\n")
    assert (lines[2], lines[12]) == (f"  I.{second} x", f"  I.{twelfth} x")


def test_characters_of_the_symbol_font_are_kept():
    runs = run("5 ") + '<w:r><w:sym w:font="Symbol" w:char="F0B1"/></w:r>' + run(" 2 ")
    runs += run("m", '<w:rFonts w:ascii="Symbol"/>') + run("g")
    assert text_of(docx(f"<w:p>{runs}</w:p>")) == "5 ± 2 μg"


def test_a_digit_raised_by_hand_is_a_superscript_but_a_shifted_line_is_not():
    shifted = '<w:position w:val="8"/>'
    assert text_of(docx(f"<w:p>{run('10')}{run('6', shifted)}</w:p><w:p>{run('12', shifted)}</w:p>")) == "10^6\n\n12"
