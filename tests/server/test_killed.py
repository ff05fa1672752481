"""What is left when the client, the service or a worker is killed, in each phase of a request."""

import contextlib
import subprocess
import sys

import psutil
import pytest
from filelock import FileLock

from localchat import client
from localchat.messages import LoadOptions, Message, Request, Text
from tests.conftest import wait_for
from tests.scripted import set_script
from tests.server.harness import CHAT, LONG, Server, answer, descendants, finish, is_gone, user

# Prints each event as it comes, so that a test knows the phase.
CALLER = """
import sys
from localchat import client, errors, messages as m
from localchat.models.resolve import resolve
try:
    for event in client.generate(resolve(None), m.LoadOptions(), m.Request((m.Message("user", sys.stdin.read()),))):
        print(ascii(event), flush=True)
except errors.EngineError as error:
    print("Failed:", ascii(str(error)))
"""
FILLER = "Some filler. " * 250  # two of these do not fit the window together
# What the caller prints in that phase, and what it asks.
PHASES = {
    "starting": ("loading the model", "say:ok"),
    "loading": ("loading the model", "say:ok"),
    "queued": ("waiting for other requests", f"{FILLER}say:ok"),
    "reading": ("processing the prompt", f"{FILLER}say:ok"),
    "replying": ("Text(", LONG),
    "idle": ("Done(", "say:ok"),
}


def call_until(sign, text):
    caller = subprocess.Popen([sys.executable, "-c", CALLER], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    caller.stdin.write(text.encode("ascii", "backslashreplace"))
    caller.stdin.close()
    assert any(sign.encode() in line for line in caller.stdout)
    return caller


def last_words(caller):
    with caller:
        return caller.stdout.read().decode().rstrip().rpartition("\n")[2]


@pytest.fixture
def in_phase(scripted, home, monkeypatch):
    """Gives a caller, and the ids of the service and its worker. The phase lasts until the block ends."""
    monkeypatch.setenv("LOCALCHAT_WORKER", "tests.server.held_worker")
    home.mkdir()

    @contextlib.contextmanager
    def reach(phase):
        set_script(scripted.path, step_seconds=0 if phase == "idle" else 0.2)
        (home / f"hold-{phase}").touch()
        with client.generate(scripted, LoadOptions(), Request((Message("user", FILLER + LONG),))) as ahead:
            if phase == "queued":
                next(event for event in ahead if isinstance(event, Text))
            caller = call_until(*PHASES[phase])
            if phase in ("starting", "loading"):
                wait_for((home / "held").exists)
            status = client.status()
            yield caller, status.pid, status.models[0].pid
        (home / "held").unlink(missing_ok=True)
        set_script(scripted.path)

    return reach


@pytest.mark.parametrize("phase", PHASES)
def test_a_killed_client_costs_only_its_own_work(scripted, in_phase, phase):
    with in_phase(phase) as (caller, service, worker):
        caller.kill()
        last_words(caller)
        wait_for(lambda: client.status().models[0].requests == (phase == "queued"))
    assert answer(scripted) == "ok"
    assert (client.status().pid, client.status().models[0].pid) == (service, worker)


@pytest.mark.parametrize("phase", PHASES)
def test_a_killed_service_takes_its_worker_along(scripted, in_phase, phase):
    with in_phase(phase) as (caller, service, worker):
        psutil.Process(service).kill()
        assert "service ended" in last_words(caller) or phase == "idle"
    wait_for(lambda: is_gone(worker))
    assert client.status() is None and answer(scripted) == "ok"


@pytest.mark.parametrize("phase", PHASES)
def test_a_killed_worker_costs_only_a_reply_that_had_begun(scripted, in_phase, phase):
    with in_phase(phase) as (caller, service, worker):
        psutil.Process(worker).kill()
    assert {"replying": "The process that ran", "idle": ""}.get(phase, "Done(") in last_words(caller)
    assert answer(scripted) == "ok" and client.status().pid == service


@pytest.mark.parametrize("victim", ["client", "service"])
def test_a_kill_as_the_service_starts_leaves_nothing_in_the_way(scripted, home, victim):
    (home / "state").mkdir(parents=True)
    with FileLock(home / "state" / "start.lock"):
        caller = call_until("starting the service", "say:ok")
        service = wait_for(lambda: descendants(caller.pid, "localchat.server"))[-1]
        (caller if victim == "client" else service).kill()
        assert ("ended as it started" in last_words(caller)) == (victim == "service")
    if victim == "client":
        assert wait_for(client.status).pid == service.pid
    assert answer(scripted) == "ok"


def test_a_killed_serve_takes_its_worker_along_and_frees_its_port(scripted, home):
    with Server(home) as server:
        server.ready()
        worker = server.workers()[0]
        set_script(scripted.path, step_seconds=0.2)
        connection = server.send(CHAT, {"messages": user(LONG)})
        wait_for(lambda: client.status().models[0].requests)
        server.process.kill()
        with pytest.raises(ConnectionError):
            finish(connection)
        wait_for(lambda: is_gone(worker.pid))
    set_script(scripted.path)
    with Server(home, "--port", server.port) as again:
        assert again.chat("say:ok").content == "ok"
