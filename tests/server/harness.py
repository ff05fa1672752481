"""The service and `localchat serve` as processes of their own, and plain clients for them."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple

import psutil

from localchat import client
from localchat.messages import LoadOptions, Message, Request, Text

ROOT = Path(__file__).parents[2]
CHAT = "/v1/chat/completions"
LONG = "say:a" + "".join(chr(0x4E00 + 37 * n) for n in range(300))  # a reply that takes many steps
WEATHER = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def user(text):
    return [{"role": "user", "content": text}]


def call_text(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def answer(model, text="say:ok"):
    events = client.generate(model, LoadOptions(), Request((Message("user", text),)))
    return "".join(event.text for event in events if isinstance(event, Text))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def descendants(pid, module):
    """Those that run `module`. In a Windows venv each comes after a launcher, which dies with it."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] * (module in process.cmdline())
    return found


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def events(self):
        return [json.loads(line[6:]) for line in self.text.split("\n") if line.startswith("data: {")]

    @property
    def content(self):
        """Of a chat completion, streamed or not."""
        if not self.events:
            return self.json["choices"][0]["message"]["content"]
        return "".join(c["delta"].get("content", "") for event in self.events for c in event.get("choices", ()))


class Server:
    """Returns as soon as the port is open. `patch` is Python to run first, for a limit that a test cannot reach."""

    def __init__(self, home, *arguments, patch="", env=()):
        own = {"LOCALCHAT_HOME": str(home), "LOCALCHAT_WORKER": "tests.scripted", "PYTHONPATH": str(ROOT)}
        code = f"{patch}\nfrom localchat.cli.main import main; main()"
        self.process = subprocess.Popen(
            [sys.executable, "-c", code, "serve", "--port", "0", *map(str, arguments)],
            env=os.environ | own | dict(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        self._lines = [self.process.stderr.readline()]
        self._reader = threading.Thread(target=lambda: [self._lines.append(line) for line in self.process.stderr])
        self._reader.start()
        found = re.search(r"http://127.0.0.1:(\d+)", self._lines[0])
        assert found, self.end()
        self.base, self.port = found[0], int(found[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        log = self.end()
        self.process.stdout.close()
        self.process.stderr.close()
        assert "Traceback" not in log and 'File "' not in log, log

    @property
    def log(self):
        return "".join(self._lines)

    def ready(self):
        """Wait for the announcement, and return it."""
        lines = self.process.stdout.readline() + self.process.stdout.readline()
        assert " is ready at " in lines, self.end()
        return lines

    def end(self):
        """Wait for the exit, and return the log."""
        self.process.wait(60)
        self._reader.join()
        return self.log

    def workers(self):
        return descendants(self.process.pid, "tests.scripted")

    def send(self, path, body=None, headers=(), host="127.0.0.1", method=None):
        """The connection, with the request sent."""
        connection = http.client.HTTPConnection(host, self.port, timeout=600)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method or ("GET" if body is None else "POST"), path, data, dict(headers))
        return connection

    def ask(self, path, body=None, **options):
        return finish(self.send(path, body, **options))

    def chat(self, text, **fields):
        return self.ask(CHAT, {"messages": user(text), **fields})

    def openai(self):
        import openai

        direct = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(base_url=f"{self.base}/v1", api_key="none", max_retries=0, http_client=direct)

    def anthropic(self):
        import anthropic

        direct = anthropic.DefaultHttpxClient(trust_env=False)
        return anthropic.Anthropic(base_url=self.base, api_key="none", max_retries=0, http_client=direct)


def finish(connection, response=None):
    response = response or connection.getresponse()
    try:
        return Reply(response.status, response.headers, response.read().decode())
    finally:
        connection.close()
