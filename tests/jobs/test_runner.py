"""The runner and its files, with a job that only shouts."""

import shutil

import pytest

from localchat.errors import BusyError, EngineError, InputError, StorageError, UsageError
from localchat.jobs.journal import Journal
from localchat.jobs.rows import InputFiles
from localchat.jobs.runner import Job, JobAborted, Runner
from tests.conftest import ROOT
from tests.jobs.files import read_rows, write_rows


class Shout(Job):
    workers = 3

    def __init__(self, rows, failing=(), aborting=(), **settings):
        self.rows, self.settings, self.failing, self.aborting = (
            rows,
            {"command": "shout", **settings},
            failing,
            aborting,
        )
        self.worked = []

    def read(self, row):
        return row.parse()["text"]

    def work(self, rows):
        (row,) = rows
        self.worked.append(row.number)
        if row.number in self.aborting:
            raise JobAborted(EngineError("The engine is down."))
        try:
            return [EngineError("No luck.") if row.number in self.failing else {"text": self.read(row).upper()}]
        except InputError as error:
            return [error]


@pytest.fixture
def source(tmp_path):
    return write_rows(tmp_path / "in.jsonl", [{"id": n, "text": f"row {n}"} for n in range(1, 6)])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


def go(source, out, **options):
    rows = InputFiles([str(source)])
    job = Shout(rows, **options)
    with Journal(out, rows.paths) as journal:
        runner = Runner(job, journal, lambda event: None)
        runner.run()
    return runner, sorted(job.worked)


def texts(out):
    return [row["text"] for row in read_rows(out)]


def test_a_failed_row_is_counted_kept_aside_and_tried_again(source, out):
    errors = out.with_name("out.jsonl.errors")
    runner, _ = go(source, out, failing={2, 4})
    assert (runner.total, runner.done, runner.failed) == (5, 3, 2)
    assert [(row["id"], row["error"]["message"]) for row in read_rows(errors)] == [(2, "No luck."), (4, "No luck.")]
    assert go(source, out, failing={4})[1] == [2, 4] and len(read_rows(errors)) == 1
    assert go(source, out)[1] == [4] and not errors.exists()
    assert go(source, out)[1] == [] and texts(out) == [f"ROW {n}" for n in range(1, 6)]


def test_a_crash_at_any_byte_leaves_every_row_exactly_once(source, out):
    go(source, out)
    whole, rows = out.read_bytes(), read_rows(out)
    for size in range(0, len(whole), 3):
        out.write_bytes(whole[:size] + b"\0" * (size % 2))
        assert len(go(source, out)[1]) == 5 - whole[:size].count(b"\n")
        assert read_rows(out) == rows


def test_a_bad_line_can_be_fixed_and_rows_added_without_redoing_the_rest(source, out):
    write_rows(source, [{"text": "a"}, "{oops", {"text": "c"}])
    go(source, out)
    assert read_rows(out.with_name("out.jsonl.errors"))[0]["place"].endswith("in.jsonl, line 2")
    write_rows(source, [{"text": letter} for letter in "abcd"])
    assert go(source, out)[1] == [2, 4] and texts(out) == list("ABCD")


@pytest.mark.parametrize("change", ["row", "shorter", "settings", "no state", "bad state", "junk", "twice", "newer"])
def test_an_output_that_is_not_this_jobs_is_left_untouched(source, out, change):
    go(source, out, failing={1}, volume=1)
    state, lines = out.with_name("out.jsonl.job"), source.read_text().splitlines()
    match change:
        case "row":
            source.write_text(source.read_text().replace("row 3", "row three"))
        case "shorter":
            write_rows(source, lines[:3])
        case "no state":
            state.unlink()
        case "bad state":
            state.write_text("my notes")
        case "junk":
            out.write_text("my notes, with no line end")
        case "twice":
            out.write_bytes(out.read_bytes() * 2)
        case "newer":
            state.write_text('{"version": 2}')
    before = {path: path.read_bytes() for path in out.parent.glob("out.*")}
    with pytest.raises(
        (InputError, StorageError), match="volume was 1, and is now 2" if change == "settings" else None
    ):
        go(source, out, volume=2 if change == "settings" else 1)
    assert before == {path: path.read_bytes() for path in out.parent.glob("out.*")}


def test_removing_the_output_starts_afresh(source, out):
    go(source, out, volume=1)
    out.unlink()
    assert go(source, out, volume=2)[1] == [1, 2, 3, 4, 5]
    assert go(source, out, volume=2)[1] == []


def test_places_that_cannot_hold_an_output(source, out, tmp_path):
    for place in (source, tmp_path, tmp_path / "absent" / "out.jsonl"):
        with pytest.raises(UsageError):
            go(source, place)
    with Journal(out, []), pytest.raises(BusyError):
        go(source, out)


@pytest.mark.parametrize(("lines", "says"), [([], "no rows"), (["a,b", "1,2"], "line 1: It is not valid JSON")])
def test_the_wrong_file_makes_no_output(source, out, lines, says):
    with pytest.raises(InputError, match=says):
        go(write_rows(source, lines), out)
    assert not list(out.parent.glob("out.*"))


def test_an_abort_fails_no_rows_and_says_how_to_resume(source, out):
    with pytest.raises(EngineError, match=r"^The engine is down\. Run the same command to resume"):
        go(source, out, aborting={3, 4, 5})
    assert not out.with_name("out.jsonl.errors").exists()
    go(source, out)
    assert len(texts(out)) == 5


def test_an_input_that_changes_in_mid_job_stops_it(source, out, monkeypatch):
    monkeypatch.setattr(Shout, "start", lambda self, idle: write_rows(source, [{"text": "other"}]) and {})
    with pytest.raises(InputError, match="changed while"):
        go(source, out)
    assert not texts(out)


def test_version_1_of_a_jobs_files_resumes(source, out):
    for suffix in ("", ".job"):
        shutil.copy(ROOT / f"tests/fixtures/job-v1.jsonl{suffix}", f"{out}{suffix}")
    assert go(source, out, volume=1)[1] == [2, 4, 5]
    assert texts(out) == [f"ROW {n}" for n in range(1, 6)]
