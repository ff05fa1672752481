"""The parts that need no running app."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from localchat.messages import Progress
from localchat.progress import ProgressRate
from localchat.session.mentions import find_mentions
from localchat.tui.actions import ACTIONS
from localchat.tui.commands import Commands
from localchat.tui.paths import dropped_paths
from localchat.tui.render.markdown import StreamedMarkdown, code_blocks
from localchat.tui.render.status import waiting_lines
from tests.conftest import ROOT

PIECES = [
    "\n",
    "\n\n",
    "word ",
    "- ",
    "1. ",
    "> ",
    "# ",
    "```",
    "```py\n",
    "    ",
    "|a|b|\n",
    "|-|-|\n",
    "**",
    "漢字",
    "\x1b",
    "\t",
]
MARKDOWN = st.lists(st.sampled_from(PIECES), max_size=30)


def rows(text, width=40):
    return [line.text.rstrip() for line in StreamedMarkdown().lines(text, width)]


@pytest.mark.parametrize(
    "text",
    ["List<String>", "<think>hm</think>", "one\ntwo", "main.py", "[/INST] [b", "__init__", "a &amp; b", "[1]: a.b"],
)
def test_what_models_write_is_shown_as_written(text):
    assert rows(text) == text.split("\n")


def test_a_link_shows_where_it_leads():
    assert rows("[bank](https://example.com)") == ["bank (https://example.com)"]


def test_deep_nesting_loses_no_text():
    assert "deep" in "".join(rows("> " * 150 + "deep", 400)) and "deep" in "".join(
        rows("*" * 3000 + "deep" + "*" * 3000)
    )


@given(MARKDOWN)
def test_a_streamed_reply_ends_as_the_whole_one_would(pieces):
    streamed, text = StreamedMarkdown(), "".join(pieces)
    for end in range(len(text)):
        streamed.lines(text[:end], 60)
    shown = [line.text.rstrip() for line in streamed.lines(text, 60)]
    assert shown == rows(text, 60)
    assert all(cell_len(row) <= 60 and "\x1b" not in row for row in shown)


def test_code_is_copied_without_its_lists_indent_even_if_unfinished():
    assert code_blocks("1. Run:\n   ```sh\n   ls\n   ```\n\n```\nx =") == [("sh", "ls"), ("", "x =")]


def test_mentions_are_not_addresses():
    assert [found.name for found in find_mentions('me@a.com (@a.py) @"b c.txt"')] == ["a.py)", "b c.txt"]


def test_dragged_paths_as_terminals_write_them(tmp_path):
    path = tmp_path / "my file.txt"
    path.touch()
    for pasted in str(path), f"'{path}' ", str(path).replace(" ", "\\ "), path.as_uri():
        assert dropped_paths(pasted) == [str(path)]
    assert dropped_paths(f"see {path}") == dropped_paths("/") == []


def test_every_action_has_a_handler_and_is_in_the_manual():
    manual = (ROOT / "docs/tui.md").read_text(encoding="utf-8")
    handler = Commands(*Commands.__annotations__.values()).handler
    assert [action.id for action in ACTIONS if not handler(action.id) or f"`{action.slash}" not in manual] == []


@pytest.mark.parametrize(
    ("done", "total", "left", "advised"),
    [(800, 8000, "5 min left", True), (4000, 8000, "32 s left", False), (300, 3000, "5 min left", False)],
)
def test_reading_a_prompt_shows_the_time_left_and_a_way_round_a_long_wait(monkeypatch, done, total, left, advised):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("localchat.progress.time", clock)
    pace = ProgressRate(Progress("processing the prompt", 0, total, "tokens"))
    clock.monotonic = lambda: 32
    pace.update(Progress("processing the prompt", done, total, "tokens"))
    shown = " ".join(line.plain for line in waiting_lines(pace))
    assert left in shown and ("/set window 4096" in shown) == advised
