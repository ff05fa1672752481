"""Times the chat app in a pseudo-terminal, with a temporary LOCALCHAT_HOME.

python benchmarks/tui.py MODEL     # a .gguf file or a folder of weights
"""

import argparse
import json
import os
import pty
import random
import select
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from localchat import client
from localchat.chats.records import SavedMessage
from localchat.chats.store import ChatStore

LOCALCHAT = [sys.executable, "-m", "localchat"]
QUESTION = "Write a long tutorial on Python lists, with headings, bullet points and code."
REPLY_TOKENS = 256
IDLE_SECONDS = 10
TIMEOUT_SECONDS = 300


class App:
    def __init__(self, *arguments: str) -> None:
        self._tty, theirs = pty.openpty()
        self._output = b""
        self._started = time.monotonic()
        env = os.environ | {"TERM": "xterm-256color", "COLUMNS": "120", "LINES": "40"}
        self.process = subprocess.Popen([*LOCALCHAT, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=env)
        os.close(theirs)

    def type(self, text: str) -> None:
        os.write(self._tty, text.encode())

    def read(self, seconds: float) -> None:
        if select.select([self._tty], [], [], seconds)[0]:
            self._output += os.read(self._tty, 2**16)

    def wait_for(self, text: str) -> float:
        """Seconds from the start until `text` was drawn."""
        while text.encode() not in self._output:
            if time.monotonic() - self._started > TIMEOUT_SECONDS:
                sys.exit(f"The app never showed {text!r}.")
            self.read(1)
        return time.monotonic() - self._started

    def close(self) -> None:
        self.type("\x11")
        with suppress(OSError):  # the terminal closes with the app
            while self.process.poll() is None:
                self.read(0.1)
        self.process.wait()
        os.close(self._tty)


@contextmanager
def running(*arguments: str) -> Iterator[App]:
    app = App(*arguments)
    try:
        yield app
    finally:
        app.close()


def fill(store: ChatStore, chats: int, turns: int) -> str:
    """Words are drawn by Zipf's law, so that `w0` is in nearly every message. Returns the last chat's id."""
    draw = random.Random(0)
    words = draw.choices([f"w{rank}" for rank in range(20_000)], [1 / (rank + 1) for rank in range(20_000)], k=10**6)

    def text(length: int) -> str:
        start = draw.randrange(len(words) - length)
        return " ".join(words[start : start + length])

    with store.transaction(write=True):
        for _ in range(chats):
            chat, parent = store.create(), None
            for turn in range(1, turns + 1):
                reply = f"{text(50)}\n\n- {text(8)}\n- {text(8)}\n\n```python\nprint({turn})\n```\n\nend{turn}"
                parent = store.add(chat.id, parent, SavedMessage("user", text(15))).id
                parent = store.add(chat.id, parent, SavedMessage("assistant", reply)).id
    return chat.id


def time_to_type() -> float:
    client.stop()
    with running() as app:
        app.wait_for("for files")
        app.type("§")
        seconds = app.wait_for("§")
        app.type("\x7f")
        return seconds


def time_to_open(chat_id: str) -> float:
    client.stop()
    with running("--chat", chat_id) as app:
        return app.wait_for("end1000")


def time_to_search(store: ChatStore, query: str) -> float:
    started = time.perf_counter()
    assert store.search(query)
    return time.perf_counter() - started


def rate_in_app(store: ChatStore) -> float:
    with running() as app:
        app.wait_for("for files")
        app.type(f"{QUESTION}\r")
        app.wait_for("tok/s")
    stats = store.branch(store.chats(1)[0].id)[-1].stats
    assert stats and stats.timings
    return stats.timings.reply_tok_s


def rate_over_api(port: int) -> float:
    messages = [{"role": "user", "content": QUESTION}]
    body = {"model": "timed", "messages": messages, "stream": True, "temperature": 0, "max_tokens": REPLY_TOKENS}
    url, headers = f"http://127.0.0.1:{port}/v1/chat/completions", {"Content-Type": "application/json"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, json.dumps(body).encode(), headers)) as response:
        [last] = [line for line in response if b'"localchat":' in line]
    return float(json.loads(last.removeprefix(b"data:"))["localchat"]["timings"]["reply_tok_s"])


def rates(store: ChatStore, model: str, runs: int) -> tuple[float, float]:
    """The same greedy reply from one service, in turn to the app and to the API server."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    client.stop()
    serve = [*LOCALCHAT, "serve", "--port", str(port), "--alias", f"timed={model}"]
    with subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while client.status() is None and server.poll() is None:
                time.sleep(0.1)
            pairs = [(rate_in_app(store), rate_over_api(port)) for _ in range(runs)]
        finally:
            server.terminate()
    return statistics.median(pair[0] for pair in pairs), statistics.median(pair[1] for pair in pairs)


def idle_share() -> float:
    with running() as app:
        app.wait_for("0 / ")  # the gauge, once the model is ready
        process, used = psutil.Process(app.process.pid), []
        for seconds in 2, IDLE_SECONDS:
            until = time.monotonic() + seconds
            while time.monotonic() < until:
                app.read(0.1)
            used.append(sum(process.cpu_times()[:2]))
    return (used[1] - used[0]) / IDLE_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=lambda path: str(Path(path).absolute()))
    parser.add_argument("--runs", type=int, default=5, help="each figure is the median of this many")
    arguments = parser.parse_args()
    runs = range(arguments.runs)
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(LOCALCHAT_HOME=home, LOCALCHAT_MODEL=arguments.model, LOCALCHAT_TEMPERATURE="0")
        os.environ.update(LOCALCHAT_MAX_TOKENS=str(REPLY_TOKENS), PYTHONPYCACHEPREFIX=f"{home}/bytecode")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program starts from bytecode
        try:
            with ChatStore() as store:
                fill(store, chats=980, turns=50)
                long_chat = fill(store, chats=1, turns=1000)
                time_to_open(long_chat)  # writes the bytecode
                print(f"ready for typing: {statistics.median(time_to_type() for _ in runs):.2f} s")
                seconds = statistics.median(time_to_open(long_chat) for _ in runs)
                print(f"from the command to a 1,000-turn chat on the screen: {seconds:.2f} s")
                client.stop()
                for query in "w", "w0", "w0 w1", "w30", "w15000":
                    seconds = statistics.median(time_to_search(store, query) for _ in runs)
                    print(f"search of 100,000 messages for {query!r}: {seconds:.3f} s")
                in_app, over_api = rates(store, arguments.model, arguments.runs)
                print(f"reply: {in_app:.1f} tok/s in the app, {over_api:.1f} over the API ({in_app / over_api:.2f}x)")
                print(f"idle: {idle_share():.2%} of a core")
        finally:
            client.stop()


if __name__ == "__main__":
    main()
