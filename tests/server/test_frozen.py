"""A worker or a service that is suspended or deadlocked, and those that only look it."""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys
import time

import psutil
import pytest

from localchat import __version__, client
from localchat.engine.protocol import Embed
from localchat.errors import EngineError
from localchat.messages import LoadOptions, Message, Request, Text
from localchat.server import rpc, timer, watchdog
from localchat.server.pool import Pool
from localchat.server.rpc import UnresponsiveError, service_file
from tests.conftest import run, wait_for
from tests.scripted import set_script
from tests.server.harness import CHAT, LONG, Server, answer, finish, is_gone, user
from tests.server.test_pool import notices, replying, rest, start, until

SPIN_WITH_THE_GIL = "import re; print(flush=True); re.match('(a+)+$', 'a' * 99 + 'b')"


@pytest.fixture
def suspend():
    """Whatever is still there afterwards is killed."""
    processes = []

    def suspend(pid):
        processes.append(process := psutil.Process(pid))
        process.suspend()
        wait_for(lambda: process.status() == psutil.STATUS_STOPPED)
        return process

    yield suspend
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


@pytest.fixture
async def pool(scripted, monkeypatch):
    monkeypatch.setattr(watchdog, "SUSPENDED_SECONDS", 0.6)
    pool = Pool(3600, LoadOptions())
    yield pool
    await pool.stop()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(rpc, "_HANDSHAKE_SECONDS", 0.5)
    monkeypatch.setattr(rpc, "SILENCE_SECONDS", 3.0)


def worker_pid(pool):
    return pool.describe()[0].pid


def long_reply(model):
    set_script(model.path, step_seconds=0.1)
    stream = client.generate(model, LoadOptions(), Request((Message("user", LONG),)))
    next(event for event in stream if isinstance(event, Text))
    return stream


def test_a_worker_frozen_in_mid_reply_fails_the_reply_and_is_replaced(scripted, home, suspend):
    with Server(home, patch="from localchat.server import watchdog; watchdog.SUSPENDED_SECONDS = 3") as server:
        server.ready()
        set_script(scripted.path, step_seconds=0.1)
        connection = server.send(CHAT, {"messages": user(LONG), "stream": True})
        response = connection.getresponse()
        next(line for line in response if b'"content":"a"' in line)
        worker = suspend(client.status().models[0].pid)
        health = server.ask("/health")
        assert (health.status, health.json) == (503, {"status": "not responding"})
        assert client.status().models[0].state == "not responding"
        assert "was suspended" in finish(connection, response).events[-1]["error"]["message"]
        set_script(scripted.path)
        assert server.chat("say:ok").content == "ok" and is_gone(worker.pid)
        assert server.ask("/health").status == 200


async def test_a_request_to_a_frozen_worker_goes_to_a_new_one_even_if_it_fills_the_pipe(pool, scripted, suspend):
    await rest(start(pool, scripted))
    suspend(worker_pid(pool))
    events = await rest(start(pool, scripted, "Some filler. " * 40_000))
    assert "was suspended" in notices(events)[0] and events[-1].finish_reason == "stop"


async def test_a_frozen_idle_worker_is_killed(pool, scripted, suspend):
    await rest(start(pool, scripted))
    worker = suspend(worker_pid(pool))
    await asyncio.to_thread(wait_for, lambda: is_gone(worker.pid))


async def test_a_worker_frozen_while_it_loads_is_replaced(pool, scripted, suspend):
    set_script(scripted.path, load_seconds=600)
    events = asyncio.create_task(rest(start(pool, scripted)))
    suspend(await asyncio.to_thread(wait_for, lambda: pool.describe() and worker_pid(pool)))
    set_script(scripted.path)
    assert (await events)[-1].finish_reason == "stop"


@pytest.mark.parametrize("how", ["unload", "stop"])
async def test_a_frozen_worker_can_be_ended(pool, scripted, suspend, how, monkeypatch):
    monkeypatch.setattr("localchat.server.worker._SAVE_SECONDS", 600)
    await rest(start(pool, scripted))
    worker = suspend(worker_pid(pool))
    await asyncio.wait_for(pool.unload(scripted.id) if how == "unload" else pool.stop(), 60)
    assert is_gone(worker.pid)


async def test_a_deadlocked_loop_is_killed_but_not_a_worker_that_is_idle_or_ahead_of_its_caller(
    pool, scripted, monkeypatch
):
    unread = start(pool, scripted, "say:abcdef")
    await until(unread, lambda event: isinstance(event, Text))
    monkeypatch.setattr(watchdog, "STALLED_SECONDS", 1)
    pid = worker_pid(pool)
    await asyncio.sleep(2.5)
    assert (await rest(unread))[-1].finish_reason == "stop"
    events = await replying(pool, scripted)
    assert worker_pid(pool) == pid
    set_script(scripted.path, step_seconds=600)
    with pytest.raises(EngineError, match="made no progress"):
        await rest(events)


def test_a_long_call_that_holds_the_gil_is_no_hang_even_when_throttled(monkeypatch):
    monkeypatch.setattr(watchdog, "STALLED_SECONDS", 0.5)
    monkeypatch.setattr(watchdog, "_WORKING_CPU_SECONDS", 0)
    monkeypatch.setattr(watchdog, "SUSPENDED_SECONDS", 0.5)
    with subprocess.Popen([sys.executable, "-c", SPIN_WITH_THE_GIL], stdout=subprocess.PIPE) as busy:
        try:
            busy.stdout.readline()
            process, dog = psutil.Process(busy.pid), watchdog.Watchdog(busy.pid)
            for _ in range(5):
                before = process.cpu_times()
                wait_for(lambda before=before: process.resume() or process.cpu_times() != before)
                process.suspend()
                time.sleep(0.2)
                assert dog.poll(has_work=True, on_cpu=True, is_exiting=False) is None
        finally:
            busy.kill()


def test_time_spent_asleep_does_not_count(monkeypatch):
    readings = iter([0, 0.5, 8 * 3600, 8 * 3600 + 0.5])
    monkeypatch.setattr(timer, "time", type("Clock", (), {"monotonic": lambda: next(readings)}))
    awake = timer.AwakeTimer()
    assert [awake.elapsed() for _ in range(3)] == [0.5, 1.5, 2]


def test_every_command_says_that_a_frozen_service_does_not_answer_and_stop_ends_it(scripted, suspend, impatient):
    answer(scripted)
    status = client.status()
    service, worker = suspend(status.pid), suspend(status.models[0].pid)
    for call in (lambda: answer(scripted), lambda: client.unload(scripted.id)):
        with pytest.raises(UnresponsiveError, match=rf"\(process {service.pid}\) does not answer.*`localchat stop`"):
            call()
    assert "does not answer" in run("ps").stderr
    assert json.loads(run("ps", "--json").stdout) == {
        "service": {"pid": service.pid, "version": __version__, "url": None, "responding": False},
        "models": [],
        "embedding": [],
    }
    serve = run("serve", "--port", 0)
    assert serve.returncode == 1 and "does not answer" in serve.stderr
    assert "did not answer, so it was killed" in run("stop").stderr
    assert is_gone(service.pid) and is_gone(worker.pid)
    assert client.status() is None and answer(scripted) == "ok"


def test_a_service_that_freezes_in_mid_reply_fails_it(scripted, suspend, monkeypatch):
    stream = long_reply(scripted)
    suspend(client.status().pid)
    monkeypatch.setattr(rpc, "SILENCE_SECONDS", 0.5)
    with pytest.raises(UnresponsiveError):
        list(stream)


def test_a_large_request_to_a_service_that_has_just_frozen_fails(scripted, suspend, monkeypatch):
    answer(scripted)
    with rpc.connect() as connection:
        suspend(client.status().pid)
        monkeypatch.setattr(rpc, "SILENCE_SECONDS", 0.5)
        with pytest.raises(UnresponsiveError):
            connection.send(rpc.Run(scripted, LoadOptions(), Embed(0, ["x" * 2**25])))


def test_a_silent_step_is_not_blamed_on_the_service(scripted, impatient):
    set_script(scripted.path, load_seconds=4)
    assert answer(scripted) == "ok"


def test_stop_never_kills_a_process_that_only_has_the_old_pid(scripted, suspend, impatient):
    service_file().parent.mkdir(parents=True)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]) as other,
    ):
        try:
            suspend(other.pid)
            stale = {"pid": other.pid, "port": silent.getsockname()[1], "token": "t" * 32, "proof": "p" * 32}
            service_file().write_text(json.dumps(stale))
            assert client.status() is None and client.stop() is None and other.poll() is None
        finally:
            other.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not list all of a process's open files")
def test_a_frozen_service_that_has_no_address_is_found_by_its_lock(scripted, suspend):
    answer(scripted)
    service = suspend(client.status().pid)
    service_file().unlink()
    assert (client.status().pid, client.status().responding) == (service.pid, False)
    assert client.stop() == "killed" and answer(scripted) == "ok"
