"""How things that plain text lacks are written, alike for every format."""

import re
from collections.abc import Iterable, Sequence

SUPERSCRIPT, SUBSCRIPT = "^", "_"
BLANK_FIELD = "(blank)"
_PLAIN_WHEN_RAISED = re.compile(r"st|nd|rd|th|[®™©°ºª*∗†‡′'’]+|\[\w+\]")
_ONE_TERM = re.compile(r"[-−+]?\d+|[^\W_]+|.")


def script(mark: str, text: str, following: str = "") -> str:
    """10^3, H_{2}O or e^{n+1}. Braces say where it ends, wherever the text that is `following` leaves a doubt."""
    core = text.strip()
    if not core or (mark == SUPERSCRIPT and _PLAIN_WHEN_RAISED.fullmatch(core)):
        return text
    runs_on = following[:1].isalnum() and not text[-1].isspace()
    return text.replace(core, mark + core if _ONE_TERM.fullmatch(core) and not runs_on else f"{mark}{{{core}}}", 1)


def checkbox(ticked: bool) -> str:
    return "[x]" if ticked else "[ ]"


def picture(description: str = "") -> str:
    return f"[Picture: {words}]" if (words := " ".join(description.split())) else "[Picture]"


def table(rows: Iterable[Sequence[str]], empty_columns: bool = False) -> str:
    """One line a row. Empty rows are left out, and by default so are empty columns. Rows may differ in length."""
    lines = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    columns = sorted({index for line in lines for index, cell in enumerate(line) if cell or empty_columns})
    return "\n".join(
        "| " + " | ".join(line[index] if index < len(line) else "" for index in columns) + " |"
        for line in lines
        if any(line)
    )


def list_item(label: str, text: str) -> str:
    return f"{label} " + re.sub(r"\n(?=.)", "\n  ", text)


def list_label(style: str, number: int) -> str:
    """`style` is the list's first label, as in HTML: 1, a, A, i or I."""
    label = str(number)
    if style in ("a", "A") and 0 < number < 1000:
        label = chr(ord("a") + (number - 1) % 26) * ((number - 1) // 26 + 1)
    elif style in ("i", "I") and 0 < number < 4000:
        label = "m" * (number // 1000)
        for letters, digit in zip(("cdm", "xlc", "ivx"), f"{number % 1000:03}", strict=True):
            places = ("", "0", "00", "000", "01", "1", "10", "100", "1000", "02")[int(digit)]
            label += "".join(letters[int(place)] for place in places)
    return (label.upper() if style.isupper() else label) + "."
