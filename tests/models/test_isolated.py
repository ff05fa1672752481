import os
import sys
import threading

import psutil
import pytest

from localchat.errors import ModelError
from localchat.messages import Progress
from localchat.models.isolated import run_isolated
from localchat.models.plan import TooLargeError
from tests.conftest import ROOT


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def crash(report):
    print("out of luck", flush=True)
    os._exit(9)


def hang(report):
    report(Progress("hanging", os.getpid()))
    threading.Event().wait()


def read_stdin(report):
    return sys.stdin.read()


def test_the_work_finds_stdin_empty_and_not_in_use(told):
    assert run_isolated("tests.models.test_isolated:read_stdin", phase="testing", report=told) == ""


def test_a_crash_becomes_an_error(told):
    with pytest.raises(ModelError, match="Failed while testing: out of luck"):
        run_isolated("tests.models.test_isolated:crash", phase="testing", report=told)


def test_cancelling_ends_the_process():
    def cancel(progress):
        if progress.done:
            raise KeyError(progress.done)

    with pytest.raises(KeyError) as cancelled:
        run_isolated("tests.models.test_isolated:hang", phase="testing", report=cancel)
    assert not psutil.pid_exists(cancelled.value.args[0])


def refuse(report):
    raise TooLargeError("It is 1.5 GB. That is too large.", "Pick another. Or wait.")


def test_an_error_keeps_its_kind_its_cause_and_its_hint(told):
    with pytest.raises(TooLargeError) as raised:
        run_isolated("tests.models.test_isolated:refuse", phase="testing", report=told)
    assert (raised.value.cause, raised.value.hint) == ("It is 1.5 GB. That is too large.", "Pick another. Or wait.")
