"""kill -9 at random moments, then resume: every row exactly once, for each command."""

import random
import subprocess

import pytest

from tests.conftest import LOCALCHAT, run, wait_for
from tests.jobs.files import question, read_rows, write_rows

_WORDS = "one two three " * 150
# The arguments, the input's rows, their number, and a field that must be right in each result.
JOBS = {
    "batch": (["batch", "in.jsonl"], lambda n: {"prompt": f"say:{n}"}, 120, "text", str),
    "tokenize": (
        ["tokenize", "in.jsonl"],
        lambda n: {"text": _WORDS + "x" * n},
        700,
        "tokens",
        lambda n: len(_WORDS) + n,
    ),
    "needle": (
        ["eval", "needle", "--lengths=64,200", "--trials=3", "--max-tokens=2"],
        dict,
        90,
        "trial",
        lambda n: n // 30,
    ),
    "longbench": (["eval", "longbench", "in.jsonl", "--max-tokens=2"], question, 90, "_id", "q{}".format),
}


@pytest.mark.parametrize("name", JOBS)
def test_every_row_exactly_once(scripted, tmp_path, monkeypatch, name):
    arguments, make_row, count, field, expected = JOBS[name]
    monkeypatch.chdir(tmp_path)
    if "in.jsonl" in arguments:
        write_rows(tmp_path / "in.jsonl", map(make_row, range(count)))
    out, chance, cut_short = tmp_path / "out.jsonl", random.Random(name), 0

    def written():
        return out.read_bytes().count(b"\n") if out.exists() else -1

    for target in [0, *sorted(chance.sample(range(count * 2 // 3), 2))]:
        job = subprocess.Popen(
            [*LOCALCHAT, *arguments, "-o", out], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        wait_for(lambda target=target: written() >= target)
        job.kill()
        job.wait()
        cut_short += written() < count
    assert cut_short
    done = run(*arguments, "-o", out)
    assert done.returncode == 0, done.stderr
    assert [(row["row"], row[field]) for row in read_rows(out)] == [(n + 1, expected(n)) for n in range(count)]
