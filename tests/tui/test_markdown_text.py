"""Markdown takes away markup and nothing else, in the chat app and in `ask`."""

import random
import re
from collections import Counter

import pytest

from localchat.tui.render.markdown import StreamedMarkdown
from tests.tui.rendering import in_app, in_ask, squeezed

AS_WRITTEN = [
    "The volume is 2*3*4 litres.",
    "By Pythagoras, a**2 + b**2 = c**2.",
    "(a+b)*(c+d)*(e+f) and x[0]*y[1]*z",
    "(a+b)**2 - (a-b)**2",
    "2 * 3 * 4 and 2 ** 8 ** 2",
    "5*x + 3*y",
    "体积是2*3*4升，体积=长*宽*高",
    "Keep src/*.py and tests/*.py in step.",
    "Match *.py, *.txt and test_*",
    "Ignore **/build/** and **/*.js, or src/**/a/**/b",
    "rm *test*.py and *_old*",
    "def f(*args, **kwargs): g(*args,**kwargs)",
    "f(**a,**b) and x**y",
    "__init__.py, __name__ and _private_name_",
    "snake_case_name and 文件_名称_版本",
    "int *p = (int*)q; char *s, char* t",
    "char **argv or char** envp",
    "(*p)*(*q) and *p++ = *q++",
    "Use \"*\" or \"*\", '**' or '**', (*) and (*)",
    "SELECT *, COUNT(*) FROM t",
    "^a.*b.*c$ and (.*)-(.*) and \\d*\\.\\d*",
    "The pattern \\[\\w+\\] finds them.",
    "[a-z](\\d+) and [0-9](.*)",
    "handlers[name](event.data)",
    "C:\\Apps\\.cache\\_old\\(copy) and \\\\server\\share",
    "C:\\*.txt and D:\\*\\*",
    "cd C:\\Apps\\\nthen go on\\",
    "~~x + ~~y, a~~b~~c and ~5 to ~10",
    "don`t and won`t go",
    "&amp; &#42; &copy;",
    "<xs:element> <std::vector> <https://a.b>",
    "[1]: https://a.b 'Title'",
    "a\n=\nb\n-\nc",
    ">>> print(1)",
    ">= 5",
    "* * * * *",
    "* * * * * run.sh",
    "*/5 * * * * run.sh",
    "*",
    "#",
    "1) one\n1) again\n7) seven",
    "3. tied\n3. tied",
    "- removed\n+ added",
    "Fill in ____ and ____ or **** and ****",
]


@pytest.fixture(params=[in_app, in_ask])
def shown(request):
    return request.param


@pytest.mark.parametrize("text", AS_WRITTEN)
def test_what_only_looks_like_markup_is_shown_as_written(shown, text):
    assert [row.strip() for row in shown(text) if row] == text.split("\n")


@pytest.mark.parametrize(
    ("text", "styled"),
    [
        ("This stays **bold** and *italic*.", {"bold": "bold", "italic": "italic"}),
        ("_one two_ and ~~gone~~", {"one two": "italic", "gone": "strike"}),
        ("***both***", {"both": "bold italic"}),
        ("**a *b***", {"a b": "bold", "b": "italic"}),
        ("***a* b**", {"a b": "bold", "a": "italic"}),
        ("**_both_**", {"both": "bold italic"}),
        ("**Use *args**", {"Use *args": "bold"}),
        ("**2*3*4** is *2*", {"2*3*4": "bold", "2": "italic"}),
        ("**Note:**text", {"Note:": "bold"}),
        ("2+2=**4**, **5**x", {"4": "bold", "5": "bold"}),
        ("**N**ational", {"N": "bold"}),
        ("**yes**/**no** (*maybe*)", {"yes": "bold", "no": "bold", "maybe": "italic"}),
        ('**"Quoted"**, *A sentence.*', {'"Quoted"': "bold", "A sentence.": "italic"}),
        ("**C:\\Apps\\** and **.env**", {"C:\\Apps\\": "bold", ".env": "bold"}),
        ("**C++** or **50%**, **-1**", {"C++": "bold", "50%": "bold", "-1": "bold"}),
        ("这是**重点**内容，还有*斜体*文字", {"重点": "bold", "斜体": "italic"}),
        ("**注意：**请用**Python**写", {"注意：": "bold", "Python": "bold"}),
        ("これは**「大事」**です", {"「大事」": "bold"}),
        ("**강조**는", {"강조": "bold"}),
    ],
)
def test_emphasis_renders(text, styled):
    [line] = StreamedMarkdown().lines(text, 80)
    found = {}
    for start, end, style in line.spans:
        found.setdefault(line.text[start:end], []).append(style)
    assert {words: " ".join(sorted(styles)) for words, styles in found.items()} == styled
    assert in_ask(text) == [line.text]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[a](https://b.c "The title")', 'a (https://b.c "The title")'),
        ("![A cat](img/cat.png)", "A cat (img/cat.png)"),
        ("Wow![a](b.c)", "Wow!a (b.c)"),
        ("[notes](C:\\_a\\b.txt?x&amp;y)", "notes (C:\\_a\\b.txt?x&amp;y)"),
        ("见[**链接**](https://a.b/c_(d))。", "见链接 (https://a.b/c_(d))。"),
        ("It costs \\$5.", "It costs $5."),
        ("## Press #", "Press #"),
        ("## Title ##", "Title"),
        ("Title\n=====", "Title"),
    ],
)
def test_markup_goes_and_its_text_stays(shown, text, expected):
    assert [row.strip() for row in shown(text)] == [expected]


def test_code_with_no_fence_keeps_its_indent(shown):
    assert [row.rstrip() for row in shown("def add(a, b):\n    return a - b") if row][1] == "    return a - b"


def test_a_rule_under_a_paragraph_is_a_rule(shown):
    assert re.fullmatch("ab[-─]{80}c", squeezed(shown("a\nb\n---\nc")))


def test_a_fence_shows_all_of_its_label(shown):
    label = 'python title="' + "long/" * 20 + 'a.py"'
    assert squeezed(shown(f"```{label}\nx\n```")).replace("copy", "") == squeezed(label) + "x"


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        ("| 1 | 2 | 3 | 4 |", ["1", "2 | 3 | 4"]),
        ("| `a|b` | c |", ["a|b", "c"]),
        ("| a \\| b | c |", ["a | b", "c"]),
        ("| $|x|$ | $\\|y\\|$ |", ["|x|", "‖y‖"]),
    ],
)
def test_a_table_keeps_surplus_cells(shown, row, cells):
    rows = [row for row in shown(f"| First | Second |\n|-|-|\n{row}") if row.strip()]
    assert re.split(r"\s+│\s+|\s{2,}", rows[-1].strip()) == cells


@pytest.mark.parametrize(
    "text",
    [
        f"| a | b |\n|-|-|\n| {'q' * 200} | {'q' * 90} |",
        "|q" * 40 + "|\n" + "|-" * 40 + "|",
        "".join(f"{'  ' * depth}- qqqqqqqq\n" for depth in range(11)),
        "> " * 22 + "q" * 50,
    ],
    ids=["long words", "many columns", "deep list", "deep quote"],
)
def test_what_is_too_wide_is_not_cropped(shown, text):
    rows = shown(text, 30 if shown is in_ask else 60)
    assert "".join(rows).count("q") == text.count("q")


def test_text_among_any_markup_is_never_lost(shown):
    rng = random.Random(0)
    frames = ["{}", "**Bold** {}", "{} and *more*", "- x {}", "> x {}", "## x {}", "1. x {}", "[x](a.b) {}", "`x` {}"]
    lines = [text for text in AS_WRITTEN if "\n" not in text and len(text) > 1]
    for _ in range(60):
        parts = [(rng.choice(frames), rng.choice(lines)) for _ in range(4)]
        rows = shown("\n\n".join(frame.format(text) for frame, text in parts))
        assert [text for _, text in parts if squeezed(text) not in squeezed(rows)] == []


def test_only_marks_are_lost_from_random_text(shown):
    rng = random.Random(0)
    marks = ["*", "**", "_", "~~", "`", "```", "[", "](", ")", "![", "|", "\n|-|-|\n", "# ", "> ", "- ", "\n===\n"]
    words = [" ", " ", "\n", "\n\n", "a", "b.c", "7", "7. ", "漢", "\\", "&lt;", '"t"', "<", "/", "+ ", ":"]
    for _ in range(400):
        text = "".join(rng.choices(marks + words * 2, k=rng.randint(1, 25)))
        lost = Counter(squeezed(text.replace("\\|", "|"))) - Counter(squeezed(shown(text)))
        assert set(lost) <= set("*_~`[]!|-#>=" + ":" * ("|-|" in text)), text
