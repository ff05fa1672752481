import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from localchat.documents import guard
from localchat.documents.errors import UnreadableError
from localchat.documents.read import read_bytes
from localchat.errors import InputError
from tests.documents.samples import drawn_pdf, pdf, text_of


@pytest.fixture(autouse=True)
def own_processes(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    guard._kill_idle()
    yield
    guard._kill_idle()


def parse(parser, data=b""):
    return guard.parse_guarded(f"tests.documents.parsers:{parser}", data)[0]


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("It never happened.")


def test_a_process_is_reused_even_after_a_parsers_error():
    first = parse("pid")
    with pytest.raises(UnreadableError, match="it is damaged"):
        parse("fail")
    assert parse("pid") == first


def test_concurrent_callers_get_a_process_each(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        assert len(set(pool.map(parse, ["meet"] * 2, [bytes(tmp_path)] * 2))) == 2


@pytest.mark.parametrize(("parser", "cause"), [("hang", "more than the limit of 0 s"), ("crash", "crashed the parser")])
def test_a_process_that_hangs_or_crashes_is_replaced(monkeypatch, parser, cause):
    first = parse("pid")
    with monkeypatch.context() as patch, pytest.raises(UnreadableError, match=cause):
        patch.setattr(guard, "MAX_SECONDS", 0.1 if parser == "hang" else 30)
        parse(parser)
    assert not is_running(first)
    assert parse("pid") != first


def test_a_process_that_was_killed_while_idle_is_replaced():
    psutil.Process(int(first := parse("pid"))).kill()
    wait_until(lambda: not any(process.alive for idle in guard._idle.values() for process in idle))
    assert parse("pid") != first


def test_a_small_pdf_that_inflates_is_stopped_at_the_memory_limit(monkeypatch):
    monkeypatch.setattr(guard, "MAX_MEMORY_BYTES", 100 * 2**20)
    bomb = drawn_pdf(b"0 0 m 1 1 l S " * 4_000_000, deflations=2)
    assert len(bomb) < 20_000
    with pytest.raises(InputError, match=r"a\.pdf: reading it takes more than the limit of 100 MiB of memory"):
        read_bytes(bomb, "a.pdf")
    assert text_of(pdf("Next")) == "[Page 1]\nNext"


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_the_process_ends_with_its_caller(tmp_path, ending):
    file = tmp_path / "pid"
    script = f"from localchat.documents.guard import *; parse_guarded('tests.documents.parsers:hang', {bytes(file)})"
    default_interrupt = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    with subprocess.Popen([sys.executable, "-c", default_interrupt + script], stderr=subprocess.DEVNULL) as caller:
        wait_until(lambda: file.exists() and file.read_text())
        caller.send_signal(getattr(signal, ending))
    wait_until(lambda: not is_running(file.read_text()))
