"""How `localchat serve` starts, waits, fails and ends."""

import os
import shlex
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from localchat import client
from localchat.messages import Done, LoadOptions, Message, Request, Text
from localchat.models.remotes import add_remote
from tests.conftest import ROOT, run, wait_for
from tests.scripted import scripted_model, set_script
from tests.server.harness import CHAT, LONG, Server, finish, user

HOLD_CHOICE = """
import os, time
from localchat.cli import first_model
choose = first_model.model_to_use
def held(name):
    while not os.path.exists({gate!r}):
        time.sleep(0.01)
    return choose(name)
first_model.model_to_use = held
"""
# As sitecustomize, in every process: notes each address that is reached for, and lets only loopback through.
WATCH_TRAFFIC = """
import sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0] if event.startswith("socket.get") else arguments[1][0]
        with open({notes!r}, "a") as notes:
            print(host, file=notes)
        if host not in ("127.0.0.1", "::1"):
            raise OSError("only loopback")
sys.addaudithook(watch)
"""
posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs signals")


def requests_held():
    return sum(model.requests for model in client.status().models)


def replying(server, text=LONG):
    connection = server.send(CHAT, {"messages": user(text), "stream": True})
    response = connection.getresponse()
    for _ in range(3):  # the role, a blank line, the first text
        response.readline()
    return connection, response


def test_sixteen_early_clients_wait_and_each_gets_its_own_answer(home, scripted, tmp_path):
    gate = tmp_path / "gate"
    with Server(home, "--window", 512, patch=HOLD_CHOICE.format(gate=str(gate))) as server:
        health = server.ask("/health")
        assert (health.status, health.json) == (503, {"status": "finding the model"})
        bodies = [{"messages": user("Some filler here. " * 6700 + f"say:{n}"), "stream": n % 2 > 0} for n in range(16)]
        waiting = [server.send(CHAT, body) for body in bodies]
        gate.touch()
        assert [finish(connection).content for connection in waiting] == [str(n) for n in range(16)]
        _, url, _, body = shlex.split(server.ready().splitlines()[1])
        assert server.ask(url.removeprefix(server.base), body.encode()).content == "You said: Hello!"
        assert server.ask("/v1/models/scripted:full").json["max_model_len"] == 512
        phases = [server.log.index(phase) for phase in ("loading the model", "testing the model", "first request")]
        assert phases == sorted(phases)


def test_a_port_in_use_ends_it_at_once(scripted):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run("serve", "--port", port)
    assert done.returncode == 1 and f"Port {port} is in use" in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("fault", "arguments", "cause"),
    [
        ("load", [], "this model cannot load"),
        ("crash", [], "The process that ran"),
        (None, ["--device", "cuda"], "cpu"),
        (None, ["-m", "no-such-model"], "no-such-model"),
    ],
)
def test_a_model_that_cannot_answer_ends_it_and_early_clients_hear_why(
    home, scripted, tmp_path, fault, arguments, cause
):
    set_script(scripted.path, fault=fault)
    with Server(home, *arguments, patch=HOLD_CHOICE.format(gate=str(tmp_path / "gate"))) as server:
        early = server.send(CHAT, {"messages": user("hi")})
        assert server.ask("/health").status == 503
        (tmp_path / "gate").touch()
        reply = finish(early)
        assert reply.status == 503 and cause in reply.json["error"]["message"]
        assert cause in server.end().splitlines()[-1]
        assert server.process.returncode == 1 and server.process.stdout.read() == ""


def test_a_base_model_serves_completions(home, scripted, tmp_path):
    with Server(home, "-m", scripted_model(tmp_path / "base", template=None).id) as server:
        server.ready()
        assert server.ask("/v1/completions", {"prompt": "7"}).json["choices"][0]["text"] == "89"
        assert "no chat template" in server.chat("hi").json["error"]["message"]


def install(hub, owner):
    repo = hub / f"models--{owner}--Tiny"
    scripted_model(repo / "snapshots" / ("a" * 40), window=1024, replies={"": owner})
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text("a" * 40)


def test_with_a_model_installed_no_traffic_leaves_loopback(home, scripted, tmp_path, monkeypatch):
    install(tmp_path / "hub", "acme")
    (tmp_path / "sitecustomize.py").write_text(WATCH_TRAFFIC.format(notes=str(tmp_path / "traffic")))
    paths = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}", "HF_HUB_CACHE": str(tmp_path / "hub")}
    for name, value in paths.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("LOCALCHAT_MODEL")
    assert run("ask", "-m", "acme/Tiny", "hi").stdout.strip() == "acme"
    with Server(home, "-m", "acme/Tiny", env=paths) as server:
        assert server.chat("hi", model="acme/Tiny").content == "acme"
        assert (server.ask("/v1/models").status, server.chat("hi", model="acme/Absent").status) == (200, 404)
        assert [run(*words).returncode for words in (["list"], ["show", "acme/Tiny"], ["ps"], ["stop"])] == [0] * 4
    assert {"127.0.0.1"} <= set((tmp_path / "traffic").read_text().split()) <= {"127.0.0.1", "::1"}


def test_installed_models_load_on_demand_under_any_of_their_names(home, scripted, tmp_path):
    for owner in ("acme", "other"):
        install(tmp_path / "hub", owner)
    with Server(home, env={"HF_HUB_CACHE": str(tmp_path / "hub")}) as server:
        cards = {card["id"]: card["max_model_len"] for card in server.ask("/v1/models").json["data"]}
        assert list(cards.items())[:3] == [("scripted:full", 4096), ("Tiny:full", 1024), ("other--Tiny:full", 1024)]
        names = ["Tiny:full", "acme/Tiny", "ACME/tiny:full", "other--Tiny:full", "other/Tiny"]
        assert [server.chat("hi", model=name).content for name in names] == ["acme"] * 3 + ["other"] * 2
        assert server.chat("say:own", model="scripted").content == "own"
        assert len(client.status().models) == 3


def test_a_remote_is_a_model_on_the_port(home, server):
    add_remote("box", server.base, model="local-model")
    with Server(home, "-m", "@box") as front:
        assert front.ready().startswith("@box is ready") and "@box is remote" in front.log
        assert front.ask("/v1/models").json["data"][0]["max_model_len"] == 4096
        assert front.chat("say:far", model="@box", stream=True).content == "far"
        assert front.ask("/v1/messages", {"messages": user("say:far")}).json["content"][0]["text"] == "far"


def test_the_queue_is_bounded_and_work_stops_when_its_client_leaves(home, scripted):
    patch = "from localchat.server.api import handler, queue\nqueue.MAX_REQUESTS, handler.KEEP_ALIVE_SECONDS = 12, 0.05"
    with Server(home, patch=patch) as server:
        server.ready()
        set_script(scripted.path, step_seconds=0.3)
        bodies = [{"messages": user(f"{n} {LONG}"), "stream": n < 6} for n in range(12)]
        waiting = [server.send(CHAT, body) for body in bodies]
        wait_for(lambda: requests_held() == 12)
        refused = server.chat("hi")
        assert (refused.status, refused.headers["Retry-After"], refused.json["error"]["code"]) == (429, "2", "busy")
        assert server.ask("/health").status == 200
        with waiting[5].getresponse() as response:
            assert b": keep-alive\n" in response  # which reads line by line
        for connection in waiting:
            connection.close()
        wait_for(lambda: requests_held() == 0)
        set_script(scripted.path)
        assert server.chat("say:ok").content == "ok" and server.log.count("the client left") == 12


def test_a_stream_that_waits_for_the_load_is_kept_alive(home, scripted, tmp_path):
    patch = "from localchat.server.api import handler\nhandler.KEEP_ALIVE_SECONDS = handler.HEADERS_SECONDS = 0.05"
    with Server(home, patch=patch + HOLD_CHOICE.format(gate=str(tmp_path / "gate"))) as server:
        strict = server.send(CHAT, {"messages": user("x" * 5000), "stream": True, "truncation": "disabled"})
        connection = server.send(CHAT, {"messages": user("say:ok"), "stream": True})
        response = connection.getresponse()
        assert response.readline() == b": keep-alive\n"
        (tmp_path / "gate").touch()
        assert finish(connection, response).content == "ok" and finish(strict).status == 400


def test_a_worker_killed_in_mid_stream_raises_in_every_sdk(home, scripted):
    with Server(home) as server, server.openai() as one, server.anthropic() as other:
        server.ready()
        set_script(scripted.path, step_seconds=0.1)
        fields = {"model": "scripted", "stream": True}
        streams = [
            one.chat.completions.create(messages=user(LONG), **fields),
            one.responses.create(input=LONG, **fields),
            other.messages.create(messages=user(LONG), max_tokens=999, **fields),
        ]
        for stream in streams:
            for _ in range(5):
                next(stream)
        server.workers()[0].kill()
        for stream in streams:
            with pytest.raises((openai.APIError, anthropic.APIError), match="The process that ran"):
                list(stream)
        set_script(scripted.path)
        assert server.chat("say:ok").content == "ok"


@posix
def test_sigterm_drains(home, scripted):
    with Server(home) as server:
        server.ready()
        [worker] = server.workers()
        set_script(scripted.path, step_seconds=0.1)
        running = replying(server)
        server.process.terminate()
        wait_for(lambda: server.ask("/health").json == {"status": "stopping"})
        assert server.chat("hi").status == 503
        set_script(scripted.path)
        assert finish(*running).content == LONG[5:]  # its "a" was read above
        server.end()
        assert server.process.returncode == 0 and not worker.is_running()


@pytest.mark.parametrize("how", [pytest.param("ctrl-c", marks=posix), "stop"])
def test_ending_it_at_once_tells_the_clients(home, scripted, how):
    with Server(home) as server:
        server.ready()
        set_script(scripted.path, step_seconds=0.1)
        running = replying(server)
        if how == "stop":
            assert client.stop()
            with pytest.raises(ConnectionError):
                server.ask("/health")
        else:
            server.process.send_signal(signal.SIGINT)
        assert "was stopped" in finish(*running).events[-1]["error"]["message"]
        server.end()
        assert server.process.returncode == (0 if how == "stop" else 130)


def test_it_takes_over_from_a_background_service_once_that_has_drained(home, scripted):
    def ask(text):
        return client.generate(scripted, LoadOptions(), Request((Message("user", text),)))

    set_script(scripted.path, step_seconds=0.1)
    stream = ask(LONG)
    next(event for event in stream if isinstance(event, Text))
    with Server(home) as server, ThreadPoolExecutor() as pool:
        wait_for(lambda: "background service" in server.ask("/health").json["status"])
        later = pool.submit(list, ask("hi"))
        set_script(scripted.path)
        assert list(stream)[-1].finish_reason == "stop"
        server.ready()
        assert isinstance(later.result()[-1], Done)
        status = client.status()
        assert (status.url, len(status.models)) == (f"{server.base}/v1", 1)
        second = run("serve", "--port", 0)
        assert second.returncode == 1 and f"already running, at {server.base}" in second.stderr
