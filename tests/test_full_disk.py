"""A full disk, as a cap on the size of every file that a command writes."""

import json
import shutil

import pytest

from localchat.chats.store import database_path
from tests.conftest import ROOT, run
from tests.jobs.files import read_rows, write_rows

resource = pytest.importorskip("resource")


def run_capped(size, *arguments, **options):
    return run(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)), **options)


@pytest.fixture(autouse=True)
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


@pytest.fixture
def saved():
    database_path().parent.mkdir(parents=True)
    shutil.copyfile(ROOT / "tests/fixtures/chats-v1.db", database_path())


def test_chats_can_be_read_and_a_write_changes_nothing(saved, tmp_path):
    whole = run("chats", "export", "--all", "--json").stdout
    assert run_capped(100, "chats", "export", "--all", "--json").stdout == whole
    assert "Cannot use the chat database" in run_capped(100, "chats", "rm", "0123").stderr
    assert "Cannot write all.json" in run_capped(100, "chats", "export", "--all", "-o", "all.json").stderr
    assert not (tmp_path / "all.json").exists() and run("chats", "export", "--all", "--json").stdout == whole


def test_ask_answers_without_saving_or_logging(scripted, saved, home):
    done = run_capped(10, "ask", "--no-save", "say:one")
    assert done.returncode == 1 and f"Cannot write in {home / 'state'}" in done.stderr
    for log in ("service.log", "worker.log"):
        (home / "state" / log).write_text("x" * 1000)
    done = run_capped(1000, "ask", "-c", "-m", scripted.id, "say:two")
    assert (done.returncode, done.stdout) == (0, "two\n") and "This chat is not saved" in done.stderr


def test_a_job_names_its_output_and_resumes(scripted, tmp_path):
    write_rows(tmp_path / "in.jsonl", [{"text": "x" * n} for n in range(50)])
    command = "tokenize", "in.jsonl", "-o", "out.jsonl"
    for size in (10, 2000):  # too little for its settings, and then for its rows
        done = run_capped(size, *command)
        assert done.returncode == 1 and "Cannot write out.jsonl" in done.stderr
    assert run(*command).returncode == 0
    assert [row["tokens"] for row in read_rows(tmp_path / "out.jsonl")] == list(range(50))


def test_a_job_never_runs_on_a_part_of_its_stdin(scripted, tmp_path):
    stdin = (json.dumps({"prompt": "hi"}) + "\n").encode() * 1000
    done = run_capped(2000, "batch", "-", "-o", "out.jsonl", stdin=stdin)
    assert done.returncode == 1 and "Cannot keep a temporary copy of stdin" in done.stderr
    assert not (tmp_path / "out.jsonl").exists()
