"""The client, the service and a worker as real processes: how they find, replace and outlast each other."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from localchat import __version__, client
from localchat.errors import EngineError
from localchat.messages import LoadOptions, Message, Request, Text
from localchat.server.rpc import read_address, service_file
from tests.conftest import LOCALCHAT, wait_for
from tests.scripted import set_script
from tests.server.harness import LONG, Server, answer, is_gone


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
    with client.connect() as link:
        return link.hello.closing


def test_an_older_serve_is_left_to_its_clients(scripted, home):
    with Server(home, patch="import localchat; localchat.__version__ = '0.0.0'") as server:
        wait_for(client.status)
        with pytest.raises(EngineError, match=r"runs version 0\.0\.0.*Restart it"):
            answer(scripted)
        assert server.chat("say:ok").content == "ok"


def test_an_older_serve_whose_new_worker_cannot_understand_it_asks_for_a_restart(scripted, home):
    patch = "from localchat.server import worker; worker.Load = lambda model, options: {'type': 'OlderLoad'}"
    with Server(home, patch=patch) as server:
        assert "was upgraded while its service ran" in server.end().splitlines()[-1]


def test_an_idle_service_unloads_and_ends(scripted, monkeypatch):
    monkeypatch.setenv("LOCALCHAT_IDLE_MINUTES", "0.005")
    stream = client.load(scripted, LoadOptions())
    next(event for event in stream if "loading" in event.phase)
    pid = client.status().pid
    list(stream)
    wait_for(lambda: is_gone(pid))
    assert not service_file().exists()
