"""`eval needle` and `eval longbench`, mostly against a remote that reads perfectly whatever it is shown."""

import json
import re

import pytest

from localchat.jobs.longbench import chosen_letter
from localchat.jobs.needle import haystack
from localchat.prompt.corpus import CorpusCache
from localchat.prompt.excerpt import best_parts
from tests.conftest import run
from tests.jobs.files import question, read_rows
from tests.mock_remote import chunk, rendered, tokens_of


def replying(function):
    return lambda body: [chunk("stop", content=function(rendered(body)))]


@pytest.mark.parametrize("depth", [0, 30, 100])
def test_the_needle_is_there_once_at_its_depth(depth):
    text, code = haystack(20_000, depth, "seed")
    assert text.count(code) == 1 and abs(100 * text.index(code) / len(text) - depth) < 2
    assert abs(len(text) - 20_000) < 300 and (text, code) == haystack(20_000, depth, "seed")


def test_the_needle_map_shows_what_each_mode_keeps(start_remote):
    server = start_remote(window=1024)
    server.script = replying(lambda prompt: " ".join(re.findall(r"\d{5}", prompt)))
    command = "eval", "needle", "-m", "@box", "--lengths", "256,5120", "--depths", "0,50,100"
    server.fault = lambda path, body: (
        (400, "not this one") if path.endswith("completions") and len(server.generations) == 1 else None
    )
    first = run(*command, "--concurrency", 1)
    assert first.returncode == 1 and "0/1!" in first.stdout and "auto 83%" in first.stdout
    lines = [line.split() for line in run(*command).stdout.splitlines()]
    assert ["256", *["1/1"] * 9] in lines
    assert ["5,120", *["1/1"] * 3, "1/1", "0/1", "1/1", *["-"] * 3] in lines
    asked = len(server.generations)
    cells = json.loads(run(*command, "--json").stdout)["cells"]
    assert sum(cell["found"] for cell in cells) == 14 and len(server.generations) == asked == 16


@pytest.mark.parametrize("flag", ["--depths=101", "--lengths=1k", "--lengths=", "--trials=0"])
def test_a_bad_grid_is_a_usage_error(flag):
    assert run("eval", "needle", flag).returncode == 2


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("Answer: B", "B"),
        ("**Answer:** (C)", "C"),
        ("The correct answer is (D).", "D"),
        ("The best choice is option A", "A"),
        ("Answer: A? No: choice C fails too. Final answer: $\\boxed{B}$", "B"),
        ("C", "C"),
        ("(A) because it says so", "A"),
        ("A good question. Choice B is wrong.", None),
        ("The answer is a mystery.", None),
        ("Answer: Both", None),
        ("Answer: A or B", None),
        ("Answer: X", None),
    ],
)
def test_the_chosen_letter(reply, letter):
    assert chosen_letter(reply) == letter


def test_longbench_scores_keep_failures_in_the_denominator(start_remote, tmp_path):
    server = start_remote(window=1024)
    filler = "The geese came down to the river. " * 600
    items = [
        question(1),
        question(2, "C", "hard", "long", f"{filler}The ferry is called Hesper. {filler}"),
        question(3, "A", "hard"),
        question(4),
        question(5, "E", length="long"),
        question(6),
    ]
    items[1] |= {"question": "What is the ferry called?", "choice_D": "A very long choice. " * 70}
    (path := tmp_path / "data.json").write_text(json.dumps(items, indent=4))
    server.fault = lambda path, body: (400, "not this one") if "Question 4" in str(body) else None
    server.script = replying(lambda p: "Answer: C" if "Hesper" in p else "Who knows" if "Question 6" in p else "B.")
    done = run("eval", "longbench", path, "-m", "@box", "--json")
    scores = json.loads(done.stdout)
    assert done.returncode == 1 and "do not compare exactly with published" in done.stderr
    assert scores["overall"] == {"accuracy": 0.3333, "total": 6, "correct": 2, "unanswered": 1, "failed": 2}
    parts = {name: (s["correct"], s["total"]) for name, s in (scores["difficulty"] | scores["length"]).items()}
    assert parts == {"easy": (1, 4), "hard": (1, 2), "short": (1, 4), "long": (1, 2)}
    assert any(items[1]["choice_D"].strip() in rendered(body) for body in server.generations)
    server.fault = lambda path, body: None
    assert re.search(r"overall +50\.0% +3 of 6 +1 +1\n", run("eval", "longbench", path, "-m", "@box").stdout)


def test_longbench_reasons_and_then_concludes_without_the_context(start_remote, tmp_path):
    server = start_remote(window=4096)
    (path := tmp_path / "data.jsonl").write_text(json.dumps(question(1)))
    server.script = replying(lambda prompt: "Let me see" if "step by step" in prompt else "Answer: B")
    command = "eval", "longbench", path, "-m", "@box", "-o", tmp_path / "out.jsonl"
    assert run(*command, "--cot", "--no-context").returncode == 0
    assert read_rows(tmp_path / "out.jsonl")[0]["correct"] and "Let me see" in rendered(server.generations[1])
    assert "A short text" not in str(server.generations)
    assert "cot was true" in run(*command, "--no-context").stderr


@pytest.mark.parametrize("limit", [120, 200])
def test_an_excerpt_keeps_a_first_sentence_whole(limit):
    text, code = haystack(20_000, 0, "seed")
    assert code in best_parts(text, limit, lambda part: len(tokens_of(part)), CorpusCache()).text
