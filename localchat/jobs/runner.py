"""Runs a job's rows on several threads, each exactly once, however often the job is stopped and started."""

import contextlib
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from localchat.errors import InputError, LocalchatError, StorageError
from localchat.jobs.journal import Journal
from localchat.jobs.rows import Json, Row
from localchat.messages import Notice, Progress, Report
from localchat.text import plural

Outcome = Json | LocalchatError

_NAMED_FAILURES = 5
_POLL_SECONDS = 0.2  # Windows delivers Ctrl-C only between waits


class JobAborted(Exception):
    """Raised by a row's work when no other row could succeed either."""

    def __init__(self, error: LocalchatError) -> None:
        self.error = error


class Job(ABC):
    rows: Iterable[Row]  # can be read more than once
    settings: Json  # all that decides a row's result, beside the row
    workers: int
    group_chars = 0  # short rows go to a worker in groups of this size
    ordered = False  # whether a finished row waits for those before it

    @abstractmethod
    def read(self, row: Row) -> object:
        """Raises what is wrong with a row."""

    def start(self, idle: bool = False) -> Json:
        """Get ready, and give the settings that could not be known before. `idle` says that no row is left."""
        return {}

    @abstractmethod
    def work(self, rows: list[Row]) -> list[Outcome]:
        """Runs on many threads at once."""

    def cancel(self) -> None:  # noqa: B027 (short work needs none)
        """Make the work in progress return soon."""


class Runner:
    def __init__(self, job: Job, journal: Journal, report: Report) -> None:
        self.total = self.done = self.failed = self.resumed = 0
        self._job, self._journal, self._report = job, journal, report
        self._pending = array("Q", [0])  # by row number: the digest of a row that is still to do, or 0

    def run(self) -> None:
        """Rows that fail are counted. What stops the whole job is raised."""
        job, journal = self._job, self._journal
        self._scan_input()
        self.done = self.resumed = journal.recover(self._pending, job.settings)
        journal.begin(job.settings | job.start(idle=self.done == self.total))
        if 0 < self.done < self.total:
            self._report(Notice(f"Resuming: {self.done:,} of {plural(self.total, 'row')} are in {journal.out}."))
        pool = ThreadPoolExecutor(job.workers)
        try:
            self._run_rows(pool)
        except (JobAborted, StorageError) as stop:
            error = stop.error if isinstance(stop, JobAborted) else stop
            raise type(error)(error.cause, f"{error.hint} {self.resume_hint()}".lstrip()) from None
        finally:
            job.cancel()
            pool.shutdown(wait=False, cancel_futures=True)

    def resume_hint(self) -> str:
        done = f" ({self.done:,} of {plural(self.total, 'row')} done)" if self.done else ""
        return f"Run the same command to resume{done}."

    def _scan_input(self) -> None:
        """Count the rows. An input with no good row is the wrong file, and is refused before a model loads."""
        self._report(Progress("reading the input"))
        first_error: InputError | None = None
        good = False
        for row in self._job.rows:
            self._pending.frombytes(bytes(8 * (row.number - len(self._pending))))
            self._pending.append(row.digest())
            self.total += 1
            if not good:
                try:
                    self._job.read(row)
                    good = True
                except LocalchatError as error:
                    first_error = first_error or InputError(f"{row.place}: {error.cause}", error.hint)
        if not self.total:
            raise InputError("The input has no rows.", "Give one JSON object on each line.")
        if first_error and not good:
            others = f" None of its {self.total:,} rows can be used." * (self.total > 1)
            raise InputError(first_error.cause + others, first_error.hint)

    def _groups(self) -> Iterator[list[Row]]:
        group: list[Row] = []
        size, left = 0, self.total - self.done
        for row in self._job.rows if left else ():
            if row.number < len(self._pending) and self._pending[row.number]:
                if row.digest() != self._pending[row.number]:
                    break
                group.append(row)
                size, left = size + len(row.text), left - 1
                if size >= self._job.group_chars or not left:
                    yield group
                    group, size = [], 0
        if left:
            raise JobAborted(InputError("The input changed while the job was running."))

    def _run_rows(self, pool: ThreadPoolExecutor) -> None:
        job = self._job
        running: dict[Future[list[Outcome]], list[Row]] = {}
        self._show_progress()
        for group in self._groups():
            running[pool.submit(job.work, group)] = group
            while len(running) >= 2 * job.workers:  # so that a worker never waits for the next rows to be read
                self._collect(running)
        while running:
            self._collect(running)

    def _collect(self, running: dict[Future[list[Outcome]], list[Row]]) -> None:
        watched = list(running)[: 1 if self._job.ordered else None]
        finished = wait(watched, _POLL_SECONDS, FIRST_COMPLETED).done
        # One that aborts the job comes last, so that the others are kept.
        for future in sorted((future for future in watched if future in finished), key=lambda f: bool(f.exception())):
            for row, outcome in zip(running.pop(future), future.result(), strict=True):
                self._record(row, outcome)
        self._show_progress()

    def _record(self, row: Row, outcome: Outcome) -> None:
        if not isinstance(outcome, LocalchatError):
            self._journal.finish(row, outcome)
            self.done += 1
            return
        names: Json = {}
        with contextlib.suppress(InputError):
            names = id_fields(row.parse())
        self._journal.fail(row, names | {"error": {"code": outcome.code, "message": str(outcome)}})
        self.failed += 1
        if self.failed <= _NAMED_FAILURES:
            self._report(Notice(f"{row.place}: {outcome}"))

    def _show_progress(self) -> None:
        self._report(Progress("working", self.done + self.failed, self.total, "rows"))


def id_fields(fields: Json) -> Json:
    """The fields by which a row's owner knows it. Its result repeats them."""
    return {name: fields[name] for name in ("custom_id", "id", "_id") if name in fields}
