"""LaTeX in replies, in the chat app and in `ask`."""

import random
import re
import subprocess
import sys

import pytest

from localchat.tui.render import latex
from localchat.tui.render.markdown import StreamedMarkdown
from localchat.tui.render.selection import selected_text
from tests.tui.rendering import in_app, in_ask, squeezed
from tests.tui.user import saved_chat

REPLY = r"""The roots of $ax^2 + bx + c$ are

$$
x = \frac{-b \pm \sqrt{b^2 - 4ac}}{2a}
$$

1. **Expand \(n^2\):**
   \[
   n^2
   - 2n
   + 1
   =
   (n - 1)^2
   \]
2. It costs $5 and $10.

> \[
> \begin{aligned} x &= 1 \\
> y + z &= 2 \end{aligned}
> \]
"""


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (r"\frac{a+b}{c}", "(a + b)/c"),
        (r"\frac{a}{bc}", "a/(bc)"),
        (r"\frac{\frac{a}{b}}{c}", "(a/b)/c"),
        (r"\frac{1}{2}mv^2", "(1/2)mv²"),
        (r"\frac{1}{2}\,x", "(1/2) x"),
        (r"a \div \frac{b}{c}", "a ÷ (b/c)"),
        (r"2\frac{1}{3} \div 1\frac12", "2 1/3 ÷ (1 1/2)"),
        (r"\frac{a}{b}^2", "(a/b)²"),
        (r"\frac{e^\pi}{2}", "(e^π)/2"),
        (r"\frac{n!}{k!(n-k)!}", "n!/(k!(n - k)!)"),
        (r"\frac{dy}{dx}", "dy/dx"),
        (r"\frac{1}{2ex}", "1/(2ex)"),
        (r"\frac{\text{total distance}}{\text{time}}", "(total distance)/time"),
        (r"10^3 + 10^{-3}", "10³ + 10⁻³"),
        (r"e^{i\pi} + x^{1/2} + e^{x^2}", "e^(iπ) + x^(1/2) + e^(x²)"),
        (r"{x^2}^3", "(x²)³"),
        (r"a_{ij} + x_b y", "aᵢⱼ + x_b y"),
        (r"\sqrt{2}x + \sqrt{2x} + \sqrt[3]{x+1}", "(√2)x + √(2x) + ∛(x + 1)"),
        (r"2\sqrt[n]{x}", "2(ⁿ√x)"),
        (r"\frac{1}{n}\sum_{i=1}^{n} x_i", "(1/n) ∑ᵢ₌₁ⁿ xᵢ"),
        (r"\int_0^\infty f(x)\,dx", "∫₀^∞ f(x) dx"),
        (r"\lim_{x \to 0} \frac{\sin x}{x}", "lim_(x→0) (sin x)/x"),
        (r"\left(\dfrac12\right)^n \binom{n}{k}", "(1/2)ⁿC(n, k)"),
        (r"\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix}", "[1, 2; 3, 4]"),
        (r"\begin{cases} x & \text{if } x > 0 \\ 0, & \text{else} \end{cases}", "{x, if x > 0; 0, else}"),
        (r"x \not= 50% \text{ of } y", "x ≠ 50% of y"),
        (r"\boxed{\$1,000}", "$1,000"),
        (r"\|\hat{y}\|_2 \in \mathbb{R}", "‖y\u0302‖₂ ∈ ℝ"),
        (r"f''(90^\circ) = |-3|", "f″(90°) = |-3|"),
        ("0 <= x", "0 <= x"),
        ("a*b*c", "a * b * c"),
        ("Total cost = 5 apples", "Total cost = 5 apples"),
    ],
)
def test_maths_keeps_its_meaning(source, expected):
    for opening, closing in ("$", "$"), ("$$", "$$"), (r"\(", r"\)"), (r"\[ ", r" \]"):
        text = f"So {opening}{source}{closing}."
        assert in_app(text) == in_ask(text) == [f"So {expected}."]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$x$, $n$-th, $ABC$, $f(x)$ and $5$", "x, n-th, ABC, f(x) and 5"),
        (r"\( (1, 2) \) and $ x^2 $", "(1, 2) and x²"),
        ("$O(n log n)$ and $20-9$", "O(n log n) and 20 - 9"),
        ("设$x_1$为**$y^2$**", "设x₁为y²"),
        ("Pay $5 for $x^2$ or $10.", "Pay $5 for x² or $10."),
    ],
)
def test_short_maths_is_found_among_text(text, expected):
    assert in_app(text) == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "$5 and $10, $5-$10, and 5$ or 10$, US$5 and $ 5 or $ 6",
        "$5，或者$，",
        "$HOME/$USER, ${A}/${B}, $(a)$(b), $PATH:$_ and $my_dir/$",
        "Use $$ for the process, and $$ again",
        "$ cd src $ ls",
        r"\[\w+\], \(copy\), \(.*\), \([a-z]*\), \(a\|b\), \(ab\)\1",
        r"\[1\], \[INFO\], \[0-9\] and file\(1\).txt",
        r"$\unknown{a}*b*$",
        r"$\phantom{x} y$ $\color{red} x$ $\underbrace{a}_{b}$ $\text{a \b}$",
        r"$\frac{a}$ $\sqrt$ $x^$ $\frac{a}{b$ $\left( x$ $\begin{foo}x\end{foo}$",
        r"$\def\a{\a\a}\a$",
        "$2^10$ and $x^(n+1)$",
    ],
)
def test_what_is_not_maths_or_would_lose_a_part_is_shown_as_written(text):
    assert in_app(text) == in_ask(text) == [text]


def test_code_is_not_maths():
    assert squeezed(in_app("$a `$x^2$` b$\n```\n$$\nx^2\n$$\n```")) == "$a$x^2$b$copy$$x^2$$"


@pytest.mark.parametrize("shown", [in_app, in_ask])
def test_the_rows_of_a_formula_start_no_list_or_heading(shown):
    rows = [row.strip().replace("▌", "▎") for row in shown(REPLY) if row]
    assert rows == [
        "The roots of ax² + bx + c are",
        "x = (-b ± √(b² - 4ac))/(2a)",
        "1. Expand n²:",
        "n² - 2n + 1 = (n - 1)²",
        "2. It costs $5 and $10.",
        "▎     x = 1",
        "▎ y + z = 2",
    ]


@pytest.mark.parametrize("shown", [in_app, in_ask])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("So:\n\\begin{equation}\nE\n=\nmc^2\n- 1\n\\end{equation}\nDone.", ["So:", "E = mc² - 1", "Done."]),
        (r"So \begin{equation*} x^2 \end{equation*}.", ["So x²."]),
        ("\\begin{align*}\nx &= 1 \\\\\ny &= 2\n\\end{align*}", ["x = 1", "y = 2"]),
        ("\\begin{equation}\n\\begin{split}\nx &= 1\n\\end{split}\n\\end{equation}", ["x = 1"]),
        (r"A is \begin{pmatrix}a&b\\b&d\end{pmatrix}", ["A is [a, b; b, d]"]),
    ],
)
def test_an_environment_needs_no_delimiters(shown, text, expected):
    assert [row.strip() for row in shown(text) if row.strip()] == expected


@pytest.mark.parametrize(
    "text",
    [
        r"Put it between \begin{equation} and \end{equation}.",
        r"Use \begin{align}...\end{align}.",
        r"\begin{equation} x^2 \end{align}",
        r"\begin{equation} x^2 \label{a} \end{equation}",
        r"\begin{itemize} x^2 \end{itemize}",
    ],
)
def test_an_environment_that_holds_no_formula_is_shown_as_written(text):
    assert in_app(text) == in_ask(text) == [text]


def test_streamed_maths_ends_as_the_whole_would():
    rng = random.Random(0)
    pieces = [
        "$",
        "$$",
        "\n$$\n",
        "\n\\[\n",
        "\n\\]\n",
        "\n\\begin{equation}\n",
        "\n\\end{equation}\n",
        r"\(",
        r"\)",
        "\n",
        "\n\n",
        "- ",
        "+ ",
        "> ",
        "x^2",
        "=",
        " ",
        "*",
    ]
    for text in [REPLY, "+ a\n\n- b\n\nc\n", *("".join(rng.choices(pieces, k=14)) for _ in range(100))]:
        streamed = StreamedMarkdown()
        frames = [streamed.lines(text[: end + 1], 40) for end in range(len(text))]
        assert frames[-1] == StreamedMarkdown().lines(text, 40), text


def test_random_latex_loses_no_digit():
    rng = random.Random(0)
    pieces = [
        r"\frac",
        r"\sqrt",
        r"\left(",
        r"\right)",
        r"\text",
        r"\hat",
        r"\not",
        r"\\",
        r"\binom",
        r"\begin{cases}",
        r"\end{cases}",
        r"\over",
        r"\limits",
    ]
    pieces += [*"{}[]()^_&%'!,|+- ", "{7}", "{7}", "7", "7", "{7+7}"]
    for _ in range(3000):
        source = "".join(rng.choices(pieces, k=rng.randint(1, 7)))
        shown = latex.to_unicode(source) or source
        assert len(re.findall("[7⁷₇]", shown)) == source.count("7"), source


@pytest.mark.parametrize("unit", [r"\frac{1}{", "x^{", r"\sqrt", r"\left(", "(", r"\not"])
@pytest.mark.parametrize("count", [15, 150, 3000])
def test_deep_maths_is_shown(unit, count):
    closing = "}" * ("{" in unit) + r"\right)" * ("left" in unit) + ")" * (unit == "(")
    assert "7" in squeezed(in_app(f"$${unit * count} 7{closing * count}$$")).replace("⁷", "7")


def test_the_library_is_imported_only_for_maths():
    script = """
import sys, localchat.cli.markdown as markdown
markdown.LiveMarkdown().write("$5 and $10")
assert not {"latex2mathml", "textual"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize("width", [12, 80])
@pytest.mark.parametrize(
    "text",
    [
        r"So $\frac{a+b+c+d}{e+f+g}$ or $x$$ and \(x\), \(x\) end",
        "$$\n\\begin{aligned}\nx &= 1 \\\\\ny + z &= 2\n\\end{aligned}\n$$\n\nend",
    ],
)
def test_a_selection_gives_the_latex(text, width):
    lines = StreamedMarkdown().lines(text, width)
    assert selected_text((line, line.start, line.end) for line in lines) == text


def test_a_selection_of_part_of_a_formula_gives_all_of_it():
    [line] = StreamedMarkdown().lines(r"So $\alpha + \beta$ is", 80)
    assert [selected_text([(line, *span)]) for span in ((0, 3), (1, 4), (5, 11))] == [
        "So ",
        r"o $\alpha + \beta$",
        r"$\alpha + \beta$ is",
    ]


async def test_the_mouse_copies_the_latex(scripted, start, store):
    async with start(saved_chat(store, "how", r"So $\frac{a}{b}$ it is")) as user:
        await user.sees("So a/b it is")
        y = next(y for y, row in enumerate(user.rows) if "a/b" in row)
        await user.pilot.mouse_down(offset=(user.rows[y].index("/b"), y))
        await user.pilot.hover(offset=(40, y))
        await user.pilot.mouse_up(offset=(40, y))
        await user.press("ctrl+c")
        assert user.app.clipboard == r"$\frac{a}{b}$ it is"
