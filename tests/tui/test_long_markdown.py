"""Huge and malformed Markdown, in the chat app and in `ask`. Work is measured in what the parser is given."""

import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it.parser_inline import ParserInline
from rich.cells import cell_len

from localchat.cli.markdown import LiveMarkdown
from localchat.tui.render import code, markdown, parsing, streaming
from localchat.tui.render.markdown import StreamedMarkdown, code_blocks

CODE = "".join(f"def step{n}(value):\n    return value + {n}\n\n\n" for n in range(60)) + "done()"


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(streaming, "MAX_CHUNK_CHARS", 400)
    monkeypatch.setattr(streaming, "MAX_CHUNK_SYMBOLS", 150)


@pytest.fixture
def parsed(monkeypatch):
    """The length of each text that is parsed."""
    sizes, parse_blocks = [], parsing.parse_blocks
    monkeypatch.setattr(
        parsing, "parse_blocks", lambda text, *more: sizes.append(len(text)) or parse_blocks(text, *more)
    )
    return sizes


@pytest.fixture
def terminal(monkeypatch, capsys):
    """Streams a text as `ask` does, and gives the rows that a terminal of 10 rows is left with."""
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setenv("LINES", "10")

    def show(text, piece):
        live, screen = LiveMarkdown(), []
        for at in range(0, len(text), piece):
            live.write(text[at : at + piece])
            live.flush()
        live.end_block()
        for up, row in re.findall(r"(?:\x1b\[(\d+)F\x1b\[J)|([^\n]*)\n", capsys.readouterr().out):
            assert int(up or 0) < 10
            screen[len(screen) - int(up or 0) :] = [] if up else [row]
        return screen

    return show


def lay_out(text, piece=10**9):
    streamed = StreamedMarkdown()
    return [streamed.lines(text[: end + piece], 60) for end in range(0, len(text), piece)][-1]


def rows(text, piece=10**9):
    return [line.text.rstrip() for line in lay_out(text, piece)]


def squeezed(text):
    return "".join("".join(text).split())


@pytest.mark.parametrize("unit", ["[", "![", "[a](", "*a ", "_a ", "a~~ ", "<", "<a ", "&", "|", "word ", "a", "漢"])
@pytest.mark.parametrize("joint", ["", "\n", "\n\n"])
def test_unclosed_markup_is_shown_whole_and_parsed_in_bounded_chunks(unit, joint, small_chunks, parsed, terminal):
    text = (unit * 10 + joint) * (130 // len(unit))
    assert squeezed(rows(text)) == squeezed(rows(text, 97)) == squeezed(terminal(text, 97)) == squeezed(text)
    assert max(parsed) <= 400


@pytest.mark.parametrize("unit", ["*", "_", "`", "~", "- ", ">", "1. ", "\\", "#"])
@pytest.mark.parametrize("count", [500, 20_000])
def test_a_long_run_is_text_and_no_rule_or_fence(unit, count):
    shown = squeezed(rows(unit * count))
    assert shown == squeezed(unit * count) or (unit, count) == ("\\", 500)  # there, each pair is an escape


def test_a_bracket_is_searched_a_few_times_only(monkeypatch):
    calls, skip = Counter(), ParserInline.skipToken
    monkeypatch.setattr(ParserInline, "skipToken", lambda *args: calls.update(["skip"]) or skip(*args))
    assert rows("[" * 1000 + " **a**")[-1].endswith("[ a")
    assert calls["skip"] < 10_000


def test_a_frame_of_a_huge_block_parses_only_its_end(parsed):
    streamed, text = StreamedMarkdown(), "```\n" + "some code\n" * 8000
    streamed.lines(text, 60)
    parsed.clear()
    assert len(streamed.lines(text + "more", 60)) == 8003
    assert sum(parsed) < 17_000


@pytest.mark.parametrize(
    "text",
    [
        f"Before\n\n```python\n{CODE}\n```\n\n**After**",
        "".join(f"{n}. item **{n}**\n" for n in range(1, 200)),
        "".join(f"- item {n}\n  - inner\n" for n in range(100)),
        "".join(f"# Title {n}\ntext\n" for n in range(100)),
        "".join(f"line *{n}*\n" for n in range(200)),
    ],
    ids=["code", "numbers", "nested", "headings", "paragraph"],
)
def test_a_split_block_looks_as_it_would_whole(text, request, terminal):
    whole, in_ask = rows(text), terminal(text, 10**9)
    request.getfixturevalue("small_chunks")
    assert rows(text) == rows(text, 23) == whole
    assert squeezed(terminal(text, 23)) == squeezed(in_ask)


@pytest.mark.parametrize(
    ("opening", "margin", "source"),
    [
        ("", "", CODE),
        ("", "", "x" * 1500),
        ("1. Run:\n", "   ", CODE),
        ("- a\n  - b\n", "    ", CODE),
        ("", "> ", CODE),
    ],
    ids=["lines", "one line", "in a list", "in a nested list", "in a quote"],
)
def test_a_split_code_block_is_copied_whole_and_still_ends(opening, margin, source, small_chunks):
    block = "".join(f"{margin}{row}\n" for row in f"```py\n{source}\n```".split("\n"))
    lines = lay_out(f"{opening}{block}\n**After**", 50)
    metas = [span.style.meta for line in lines for span in line.spans if not isinstance(span.style, str)]
    assert [meta["argument"] for meta in metas] == [source]
    assert lines[-1].text == "After"
    assert code_blocks(opening + block) == [("py", source)]


def test_a_repeated_fence_that_reads_as_a_table_loses_nothing(small_chunks):
    assert squeezed(rows("```a|b\ncode\n" + "-|-\n" * 100 + "\nend")).endswith("end")


def test_a_split_table_repeats_its_header(small_chunks):
    shown = rows("| Name | N |\n|-|-|\n" + "".join(f"| row | {n} |\n" for n in range(100)), 31)
    assert [int(row.partition("│")[2]) for row in shown if row.startswith("row")] == list(range(100))
    assert sum(row.startswith("Name") for row in shown) > 1


def test_a_wide_header_over_rows_without_cells_is_no_table():
    text = "|a" * 100 + "|\n" + "|-" * 100 + "|\n" + "x\n" * 20
    assert squeezed(rows(text)) == squeezed(text)


def test_only_the_block_that_is_too_deep_is_shown_as_written():
    assert squeezed(rows(f"**a**\n{'>' * 50} b\n\n**c**")) == f"a{'>' * 50}bc"
    assert squeezed(rows(lazy := ">" * 20 + "a\n" * 1000)) == squeezed(lazy)
    stars = "*" * 900
    assert "deep" in squeezed(rows(f"![{stars}deep{stars}](url)"))


def test_the_rest_of_a_reply_with_too_much_markup_is_shown_as_written(small_chunks, parsed, monkeypatch):
    monkeypatch.setattr(markdown, "_MARKUP_BUDGET", 500)
    shown = rows("".join(f"**{n}**\n\n" for n in range(2000)))
    assert [row.strip("*") for row in shown[::2]][:2000] == [str(n) for n in range(2000)]
    assert shown[0] == "0" and "**1999**" in shown and sum(parsed) < 2000


@pytest.mark.parametrize("source", ["\n" * 500 + "x", "a\n" * 1000, "a; " * 1000])
def test_code_that_is_slow_to_highlight_is_plain(source, monkeypatch):
    monkeypatch.setattr(code, "highlight", None)
    assert squeezed(source) in squeezed(rows(f"```cpp\n{source}"))


PIECES = [
    "\n",
    "\n\n",
    "- ",
    "1. ",
    "> ",
    "# ",
    "\n```\n",
    "    ",
    "|-|\n",
    "**",
    "[",
    "\t",
    "q",
    "q " * 30,
    "q\n" * 30,
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=40), st.integers(1, 200))
def test_no_word_is_lost_wherever_a_text_is_split(pieces, piece):
    text = "".join(pieces)
    whole = "".join(rows(text)).count("q")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streaming, "MAX_CHUNK_CHARS", 70)
        shown = rows(text, piece)
    assert "".join(shown).count("q") >= whole
    assert all(cell_len(row) <= 60 for row in shown)
