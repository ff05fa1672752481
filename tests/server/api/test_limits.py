"""A request past each stated limit. On Linux the service is held to a little memory and processor time meanwhile."""

import contextlib
import json
import socket
import sys

import psutil
import pytest

from localchat.messages import MAX_INPUT_BYTES
from tests.conftest import wait_for
from tests.server.harness import CHAT, Server, finish, user

MIB = 2**20


@contextlib.contextmanager
def capped(server, mebibytes=128, seconds=10):
    """Beyond what it uses now. Past these it gives a 500, or is ended by the system."""
    if not psutil.LINUX:
        yield
        return
    process = psutil.Process(server.process.pid)
    caps = {
        psutil.RLIMIT_AS: process.memory_info().vms + mebibytes * MIB,
        psutil.RLIMIT_CPU: int(sum(process.cpu_times()[:2])) + seconds,
    }
    before = {kind: process.rlimit(kind) for kind in caps}
    for kind, cap in caps.items():
        process.rlimit(kind, (cap, before[kind][1]))
    try:
        yield
    finally:
        for kind, limits in before.items():
            process.rlimit(kind, limits)


def unfinished(server, size):
    """A connection whose request holds a place, and has yet to send its body."""
    connection = socket.create_connection(("127.0.0.1", server.port))
    connection.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\n".encode())
    connection.sendall(f"Content-Length: {size}\r\nExpect: 100-continue\r\n\r\n".encode())
    connection.settimeout(60)
    assert connection.recv(100).startswith(b"HTTP/1.1 100")
    return connection


def listed(item, count):
    return b'{"x": [' + item + (b"," + item) * (count - 1) + b"]}"


def chat(**fields):
    return {"messages": user("say:ok"), "max_tokens": 2, **fields}


PAST = {
    "depth": (CHAT, lambda: b'{"x": ' + b"[" * 64 + b"]" * 64 + b"}", "more than 64 levels"),
    "great depth": (CHAT, lambda: b"[" * 1_000_000, "more than 64 levels"),
    "brackets": (CHAT, lambda: b"[" * 8 * MIB, "2,000,000 JSON values"),
    "numbers": (CHAT, lambda: listed(b"0", 2_000_001), "2,000,000 JSON values"),
    "strings": (CHAT, lambda: listed(b'"{}"', 1_999_999), "2,000,000 JSON values"),
    "many strings": (CHAT, lambda: listed(b'""', 5_000_000), "2,000,000 JSON values"),
    "choices": (CHAT, lambda: chat(n=129), "128"),
    "prompts": ("/v1/completions", lambda: {"prompt": ["a"] * 65, "n": 2}, "128 completions"),
    "echo": ("/v1/completions", lambda: {"prompt": "a" * 4 * MIB, "n": 128, "echo": True}, "64 MiB"),
    "inputs": ("/v1/embeddings", lambda: {"input": ["a"] * 2049}, "2,048 inputs"),
    "tools": ("/v1/messages", lambda: chat(tools=[{"name": "f", "description": "a" * 1024}] * 1024), "1 MiB"),
    "text to tokenize": ("/tokenize", lambda: {"prompt": "a" * 4_000_001}, "4,000,000 characters"),
    "text to count": ("/v1/messages/count_tokens", lambda: chat(system="a" * 4_000_000), "4,000,000 characters"),
    "stops": (CHAT, lambda: chat(stop=["x"] * 65), "64"),
    "a long stop": (CHAT, lambda: chat(stop="x" * 1001), "1000"),
    "stop sequences": ("/v1/messages", lambda: chat(stop_sequences=["x" * 1001]), "1000"),
    "alternatives": (CHAT, lambda: chat(logprobs=True, top_logprobs=21), "20"),
}


@pytest.mark.parametrize(("path", "body", "named"), PAST.values(), ids=PAST)
def test_too_much_is_a_400_that_names_the_limit(server, path, body, named):
    with capped(server):
        reply = server.ask(path, body())
    assert reply.status == 400 and named in reply.json["error"]["message"]


def test_a_request_at_the_limits_is_answered(server):
    deep, marks = json.loads("[" * 63 + "]" * 63), ['[{,"'] * 100_000
    reply = server.ask(CHAT, chat(n=128, stop=["x" * 1000] * 64, deep=deep, marks=marks))
    assert len(reply.json["choices"]) == 128


def test_a_body_past_the_limit_is_refused_before_it_is_sent(server):
    connection = server.send(CHAT, b"", headers={"Content-Length": str(MAX_INPUT_BYTES + 1)})
    assert finish(connection).status == 413


def test_a_body_of_unstated_length_is_refused_at_the_limit(server):
    connection = server.send("/health")
    connection.getresponse().read()
    with capped(server):
        connection.request("POST", CHAT, (b" " * MIB for _ in range(256)), {"Connection": "close"})
        assert finish(connection).json["error"]["code"] == "request_too_large"


def test_waiting_requests_hold_no_more_than_256_mib(server):
    with capped(server, 320), contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(unfinished(server, MAX_INPUT_BYTES)).sendall(b" " * (MAX_INPUT_BYTES - 100))
        wait_for(lambda: "256 MiB" in server.ask(CHAT, b" " * 401).text)
    wait_for(lambda: server.chat("say:ok " + "x" * 401, max_tokens=1).status == 200)


def test_128_requests_may_wait_though_the_system_starts_with_few_files(home, scripted):
    patch = "import resource as r; r.setrlimit(r.RLIMIT_NOFILE, (64, r.getrlimit(r.RLIMIT_NOFILE)[1]))"
    with Server(home, patch=patch * (sys.platform != "win32")) as server, contextlib.ExitStack() as stack:
        server.ready()
        with capped(server):
            for _ in range(128):
                stack.enter_context(unfinished(server, 10))
            assert server.chat("hi").status == 429


def test_a_body_that_stops_arriving_loses_its_place(home, scripted):
    patch = "from localchat.server.api import handler\nhandler._STALL_SECONDS = 0.05"
    with Server(home, patch=patch) as server:
        assert finish(server.send(CHAT, b"{", headers={"Content-Length": "10"})).status == 408
