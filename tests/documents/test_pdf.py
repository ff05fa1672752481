import pytest

from localchat.documents.read import read_bytes, read_file
from tests.documents.samples import FILES, at, drawn_pdf, pdf, text_of

EXPECTED = {
    "powers.pdf": "Dilute the stock 10^3 times.",
    "empty-cells.pdf": "| Entry | Paid in | Paid out |\n| Raffle | 120 |  |\n| Paint |  | 45 |\n| Tea | 8 | 3 |",
    "filled-form.pdf": "Stall booking\nGoods: beeswax candles\nTables: 3\nNeeds power: [x]\nNeeds water: [ ]",
}
LEFT = ["The society met on a wet evening", "and agreed that the paths should", "be kept clear of all barrows."]
RIGHT = ["Nobody could remember who had", "ordered the manure, but they all", "wanted some of it for the beans."]


def page(content, **options):
    return text_of(drawn_pdf(content, **options)).removeprefix("[Page 1]\n")


def table(*rows, pitch=18, font="F"):
    """Drawn cell by cell. A cell may have several lines."""
    content, y = "", 500
    for row in rows:
        for column, cell in enumerate(row):
            for number, line in enumerate(cell.splitlines()):
                content += at(50 + 120 * column, y - 12 * number, line, font=font)
        y -= pitch + 12 * max(cell.count("\n") for cell in row)
    return content


def line(x1, y1, x2, y2):
    return f"{x1} {y1} m {x2} {y2} l S\n"


@pytest.mark.parametrize("name", EXPECTED)
def test_a_pdf_reads_as_it_is_shown(name):
    assert read_file(FILES / name).text == f"[Page 1]\n{EXPECTED[name]}"


def test_a_pdf_has_page_numbers_and_a_note_on_pages_without_text():
    document = read_bytes(pdf("First", "", "Third"), "no-suffix")
    assert document.text == "[Page 1]\nFirst\n\n[Page 3]\nThird"
    assert document.notes == ("no-suffix: no text on 1 page, blank or scanned: 2",)


def test_scripts_are_written_out():
    content = "BT /F 10 Tf 50 500 Td (H) Tj /F 7 Tf -2 Ts (2) Tj /F 10 Tf 0 Ts (O and x) Tj /F 7 Tf 4 Ts (n + 1) Tj ET"
    assert page(content) == "H_{2}O and x^{n + 1}"


def test_a_stacked_fraction_has_a_slash_and_an_underlined_word_has_none():
    half = at(50, 500, "Add") + at(73, 506, "1") + at(73, 494, "2") + line(72.5, 503, 79, 503) + at(84, 500, "cup")
    assert page(half) == "Add 1/2 cup"
    assert page(at(50, 500, "Head") + line(50, 498, 74, 498) + at(50, 488, "Body")) == "Head\nBody"


@pytest.mark.parametrize(("rotation", "turn"), [(0, ""), (90, "0 1 -1 0 600 0 cm\n")])
def test_a_table_with_no_borders_keeps_empty_cells_and_joins_wrapped_ones(rotation, turn):
    rows = table(["Entry", "In", "Out"], ["Raffle in the\nHall", "120", ""], ["", "", "45"], ["Tea", "8", "3"])
    assert page(turn + at(50, 530, "Accounts") + rows, rotation=rotation) == (
        "Accounts\n\n| Entry | In | Out |\n| Raffle in the Hall | 120 |  |\n|  |  | 45 |\n| Tea | 8 | 3 |"
    )


def test_a_heading_shares_a_column_with_cells_that_are_aligned_otherwise():
    cells = [(100, 500, "Item"), (200, 500, "In"), (350, 500, "Out"), (50, 482, "Tea"), (290, 482, "12")]
    cells += [(50, 464, "Jam"), (440, 464, "4")]
    assert page("".join(at(*cell) for cell in cells)) == "| Item | In | Out |\n| Tea | 12 |  |\n| Jam |  | 4 |"


def test_a_merged_cell_of_a_table_with_borders_keeps_its_column():
    borders = "".join(line(45, y, 405, y) for y in (512, 494, 476)) + line(285, 494, 285, 512)
    borders += "".join(line(x, 476, x, 512) for x in (45, 165, 405))
    content = borders + table(["Room", "Noon", "Night"], ["Loft"]) + at(290, 482, "closed")
    assert page(content) == "| Room | Noon | Night |\n| Loft | closed |  |"


@pytest.mark.parametrize("by_lines", [False, True])
def test_two_columns_of_prose_are_read_one_after_the_other(by_lines):
    columns = (
        table(*zip(LEFT, RIGHT, strict=True), pitch=12) if by_lines else table(["\n".join(LEFT), "\n".join(RIGHT)])
    )
    assert page(columns.replace(" 170 ", " 300 ")) == "\n".join(LEFT + RIGHT)


def test_lists_and_code_are_not_tables():
    items = "".join(at(50, 500 - 12 * n, f"{n + 1}.") + at(75, 500 - 12 * n, "Dig") for n in range(3))
    assert page(items) == "1. Dig\n2. Dig\n3. Dig"
    code = table(["x = 1", "# one"], ["if x:"], ["y = 22", "# two"], pitch=12, font="M")
    assert page(code) == "x = 1               # one\nif x:\ny = 22              # two"


def test_form_values_stand_by_their_labels():
    def radio(x, state):
        return f"/FT/Btn/Ff 32768/V/{state}/AS/{state}/AP<</N<</On 3 0 R>>>>/Rect[{x} 498 {x + 10} 508]"

    labels = at(50, 500, "Size:") + at(115, 500, "Small") + at(215, 500, "Large")
    labels += at(50, 450, "First name") + at(250, 450, "Last name") + at(50, 380, "Colour:")
    fields = [
        "/FT/Tx/Rect[250 428 350 444]",
        "/FT/Tx/V(Ann)/Rect[50 428 150 444]",
        radio(100, "Off"),
        radio(200, "On"),
        "/FT/Ch/Ff 131072/Opt[[(r)(Red)][(b)(Blue)]]/V(b)/Rect[100 376 200 392]",
        "/FT/Tx/TU(Far from all text)/V(42)/Rect[50 100 150 116]",
        "/FT/Tx/F 2/V(hidden)/Rect[50 50 150 66]",
    ]
    assert page(labels, fields=fields) == (
        "Size: [ ] Small [x] Large\n\n| First name | Last name |\n| Ann | (blank) |\n\n"
        "Colour: Blue\nFar from all text: 42"
    )


def test_a_merged_file_that_lists_no_fields_still_has_their_values():
    fields = ["/FT/Tx/V(Ann)/Rect[100 496 200 512]", "/AS/Yes/Rect[100 448 110 458]"]
    labels = at(50, 500, "Name:") + at(50, 450, "Tea:")
    assert page(labels, fields=fields, listed=False) == "Name: Ann\nTea: [x]"


def test_a_column_that_is_empty_on_the_next_page_is_kept():
    first = table(["Entry", "Out", "In"], ["Paint", "45", ""], ["Tea", "3", "8"])
    later = table(["Jam", "", "12"], ["Eggs", "", "6"])
    pages = text_of(drawn_pdf(first, later, later)).split("\n\n")
    assert pages[1:] == [f"[Page {number}]\n| Jam |  | 12 |\n| Eggs |  | 6 |" for number in (2, 3)]


def test_a_root_extends_as_far_as_its_bar():
    root = at(50, 500, "y =") + at(70, 500, "\\326", font="S") + at(76, 500, "x + 9") + line(75.5, 510, 99, 510)
    assert page(root + at(103, 500, "+ 1")) == "y = √(x + 9) + 1"


def test_a_digit_that_its_font_draws_raised_is_raised():
    assert read_file(FILES / "raised-digits.pdf").text == "[Page 1]\nArea 25 m², or 10³ tiles"
