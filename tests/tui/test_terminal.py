"""The real command, in a pseudo-terminal."""

import os
import select
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.conftest import LOCALCHAT, run, wait_for
from tests.scripted import set_script

pty = pytest.importorskip("pty")
LEFT_THE_SCREEN = b"\x1b[?1049l"


class Terminal:
    def __init__(self, descriptor, process):
        self.descriptor, self.process, self.output = descriptor, process, b""

    def read(self):
        with suppress(OSError):
            while select.select([self.descriptor], [], [], 0)[0] and (data := os.read(self.descriptor, 65536)):
                self.output += data
        return self.output

    def sees(self, data):
        wait_for(lambda: data in self.read())

    def type(self, data):
        os.write(self.descriptor, data)


@contextmanager
def terminal(*arguments):
    ours, theirs = pty.openpty()
    env = {name: value for name, value in os.environ.items() if name not in ("TMUX", "DISPLAY", "WAYLAND_DISPLAY")}
    env |= {"TERM": "xterm-256color", "COLUMNS": "80", "LINES": "24", "PATH": ""}  # and so no real clipboard
    process = subprocess.Popen([*LOCALCHAT, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    try:
        yield Terminal(ours, process)
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def test_a_chat_from_paste_to_quit(scripted, store):
    set_script(scripted.path, {"three": "Got \x1b]0;title\x07 it"})
    with terminal() as tty:
        tty.sees(b"for files")
        tty.type(b"\x1b[200~one\rtwo\r\x1b[201~three\r")
        tty.sees(b"tok/s")
        tty.type(b"\x19")  # ctrl+y
        tty.sees(b"\x1b]52;c;")
        tty.type(b"\x11")  # ctrl+q
        tty.sees(LEFT_THE_SCREEN)
        assert tty.process.wait(60) == 0 and b"\x1b]0;title" not in tty.output
    assert store.branch(store.latest().id)[0].content == "one\ntwo\nthree"


@pytest.mark.parametrize("polite", [signal.SIGTERM, signal.SIGINT])
def test_a_kill_loses_neither_the_question_nor_the_reply_so_far(scripted, store, polite):
    set_script(scripted.path, {"go": "word " * 150}, step_seconds=0.03)
    with terminal() as tty:
        tty.sees(b"for files")
        tty.type(b"go\r")
        wait_for(lambda: tty.read() and store.latest() and len(store.branch(store.latest().id)) == 2)
        tty.process.kill()
    with terminal("-c") as tty:
        tty.sees(b"unfinished")
        tty.type(b"unmarked\rpaste")
        tty.sees(b"paste")
        tty.process.send_signal(polite)
        tty.sees(LEFT_THE_SCREEN)
    chat = store.latest()
    question, reply = (message.content for message in store.branch(chat.id))
    assert question == "go" and reply and ("word " * 150).startswith(reply)
    assert store.draft(chat.id) == "unmarked\npaste"


@pytest.mark.parametrize(
    ("arguments", "config", "status", "told"),
    [
        (["--chat", "beef"], "", 1, b"There is no chat 'beef'"),
        ([], 'theme = "plaid"', 2, b"There is no theme 'plaid'"),
        ([], '[keys]\nfly = "f5"', 2, b"[keys] has no 'fly'"),
    ],
)
def test_a_bad_start_is_one_error(home, arguments, config, status, told):
    (home / "config.toml").write_text(config)
    with terminal(*arguments) as tty:
        tty.sees(told)
        assert tty.process.wait(60) == status and b"\x1b[" not in tty.output


def test_without_a_terminal_it_points_to_ask():
    done = run()
    assert done.returncode == 2 and "localchat ask" in done.stderr


@pytest.mark.real
def test_a_real_model_answers(gguf_model, store, monkeypatch):
    monkeypatch.setenv("LOCALCHAT_TEMPERATURE", "0")
    with terminal("-m", gguf_model.id, "--threads", "1") as tty:
        tty.sees(b"for files")
        tty.type(b"What is the capital of France?\r")
        tty.sees(b"tok/s")
    assert "Paris" in store.branch(store.latest().id)[-1].content
