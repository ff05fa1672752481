"""The client, the service and a worker as real processes, and what is left when one of them dies."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from localchat import __version__, client
from localchat.errors import EngineError
from localchat.messages import LoadOptions, Message, Request, Text
from localchat.server.link import read_address, service_file
from tests.conftest import LOCALCHAT, wait_for
from tests.scripted import set_script
from tests.server.harness import LONG, Server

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
PHASES = {
    "loading": ("loading the model", "say:ok"),
    "reading": ("reading the prompt", "Some filler. " * 250 + "say:ok"),
    "replying": ("Text(", LONG),
    "idle": ("Done(", "say:ok"),
}


def answer(model, text="say:ok"):
    events = client.generate(model, LoadOptions(), Request((Message("user", text),)))
    return "".join(event.text for event in events if isinstance(event, Text))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def reach(phase, model):
    """A caller in that phase, and the ids of the service and its worker."""
    sign, text = PHASES[phase]
    set_script(model.path, load_seconds=1 if phase == "loading" else 0, step_seconds=0 if phase == "idle" else 0.2)
    caller = subprocess.Popen([sys.executable, "-c", CALLER], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    caller.stdin.write(text.encode("ascii", "backslashreplace"))
    caller.stdin.close()
    assert any(sign.encode() in line for line in caller.stdout)
    status = wait_for(lambda: (status := client.status()).models[0].pid and status)
    return caller, status.pid, status.models[0].pid


def last_words(caller):
    with caller:
        return caller.stdout.read().decode().rstrip().rpartition("\n")[2]


def test_a_killed_client_costs_only_its_own_work(scripted):
    seen = set()
    for phase in ("loading", "reading", "replying"):
        caller, *pids = reach(phase, scripted)
        caller.kill()
        last_words(caller)
        wait_for(lambda: client.status().models[0].requests == 0)
        set_script(scripted.path)
        assert answer(scripted) == "ok"
        seen.add((*pids, client.status().models[0].pid))
    assert len(seen) == 1


def test_a_killed_service_takes_its_worker_along(scripted):
    for phase in PHASES:
        caller, service, worker = reach(phase, scripted)
        psutil.Process(service).kill()
        assert phase == "idle" or "service ended" in last_words(caller)
        wait_for(lambda pid=worker: is_gone(pid))
        assert caller.wait() == 0 and client.status() is None
    set_script(scripted.path)
    assert answer(scripted) == "ok"


def test_a_killed_worker_costs_only_a_reply_that_had_begun(scripted):
    services = set()
    for phase, ending in {"loading": "Done(", "reading": "Done(", "replying": "was killed", "idle": ""}.items():
        caller, service, worker = reach(phase, scripted)
        psutil.Process(worker).kill()
        set_script(scripted.path)
        assert ending in last_words(caller)
        assert answer(scripted) == "ok"
        services.add(service)
    assert services == {client.status().pid}


def test_first_commands_at_once_share_one_service_and_one_worker(scripted, home):
    def ask(number):
        command = [*LOCALCHAT, "ask", "--no-save", f"say:{number}"]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout.strip()

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(ask, range(3))) == ["0", "1", "2"]
    assert (home / "state" / "service.log").read_text().count("loaded in") == 1


def test_a_stale_service_file_is_replaced_and_a_stranger_on_its_port_gets_no_prompt(scripted):
    service_file().parent.mkdir(parents=True)
    service_file().write_text("{torn")
    assert client.status() is None
    with socket.create_server(("127.0.0.1", 0)) as stranger, ThreadPoolExecutor() as pool:
        stale = {"pid": 1, "port": stranger.getsockname()[1], "token": "t" * 32, "proof": "p" * 32}
        service_file().write_text(json.dumps(stale))
        reply = pool.submit(answer, scripted)
        with stranger.accept()[0] as connection, connection.makefile("rb") as heard:
            stranger.close()
            hello = {"proof": "a guess", "version": __version__, "url": None, "closing": False}
            connection.sendall(json.dumps(hello).encode() + b"\n")
            assert heard.read() == b"t" * 32
        assert reply.result() == "ok"


def test_the_private_port_needs_the_token_which_only_the_user_can_read(scripted):
    answer(scripted)
    with socket.create_connection(("127.0.0.1", read_address().port)) as connection:
        connection.sendall(b"x" * 32)
        assert connection.recv(100).startswith(b"HTTP/1.1 401")
    assert sys.platform == "win32" or service_file().stat().st_mode & 0o077 == 0


def test_an_older_service_finishes_its_replies_and_is_replaced(scripted, monkeypatch):
    code = "import localchat; localchat.__version__ = '0.0.0'; from localchat.server.__main__ import main; main()"
    with subprocess.Popen([sys.executable, "-c", code]) as old, ThreadPoolExecutor() as pool:
        wait_for(client.status)
        set_script(scripted.path, step_seconds=0.1)
        with monkeypatch.context() as patch:
            patch.setattr(client, "__version__", "0.0.0")
            stream = client.generate(scripted, LoadOptions(), Request((Message("user", LONG),)))
            next(event for event in stream if isinstance(event, Text))
        newer = pool.submit(answer, scripted)
        wait_for(_is_closing)
        set_script(scripted.path)
        assert list(stream)[-1].finish_reason == "stop" and newer.result() == "ok"
    assert old.returncode == 0 and client.status().version == __version__


def _is_closing():
    with client.dial() as link:
        return link.hello.closing


def test_an_older_serve_is_left_to_its_clients(scripted, home):
    with Server(home, patch="import localchat; localchat.__version__ = '0.0.0'") as server:
        wait_for(client.status)
        with pytest.raises(EngineError, match=r"runs version 0\.0\.0.*Restart it"):
            answer(scripted)
        assert server.chat("say:ok").content == "ok"


def test_an_idle_service_unloads_and_ends(scripted, monkeypatch):
    monkeypatch.setenv("LOCALCHAT_IDLE_MINUTES", "0.005")
    stream = client.load(scripted, LoadOptions())
    next(event for event in stream if "loading" in event.phase)
    pid = client.status().pid
    list(stream)
    wait_for(lambda: is_gone(pid))
    assert not service_file().exists()
