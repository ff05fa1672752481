import json
import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from localchat import client
from localchat.chats.store import ChatStore
from localchat.config import Preset, config_path, disk_cache_folder
from tests.conftest import LOCALCHAT, run, wait_for
from tests.engines import words
from tests.scripted import set_script

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals or a pty")


def start(*arguments, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen([*LOCALCHAT, "ask", *arguments], **pipes)


def saved():
    with ChatStore() as store:
        return [(message.content, message.status) for message in store.branch(store.latest().id)]


def test_a_pipe_gets_the_answer_alone_and_as_text(scripted):
    done = run("ask", "say:**hi**", "\x1b[31m[/INST]", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stdout, done.stderr) == (0, "**hi** ␛[31m[/INST]\n", "")


def test_json_has_the_documented_shape(scripted):
    result = json.loads(run("ask", "say:four", "--json", "--max-tokens", "9", "--max-tokens", "3").stdout)
    assert list(result) == ["text", "finish_reason", "usage", "context", "sources", "tool_calls", "timings", "engine"]
    assert (result["text"], result["finish_reason"], result["usage"]["completion_tokens"]) == ("fou", "length", 3)
    nothing_cut = {"dropped_messages": 0, "dropped_chars": 0, "recalled": 0, "dropped_images": 0}
    assert result["context"] == {"window": 4096, **nothing_cut}
    assert result["engine"] == {"model": scripted.id, "backend": "torch", "device": "cpu", "quant": "full"} | {
        "kernels": "stock",
        "draft_model": None,
        "layers": 0,  # the script has none
        "gpu_layers": 0,
        "cpu_expert_layers": 0,
    }
    assert result["timings"]["why"] == ["loaded the model"]


def test_piped_text_and_files_join_the_prompt_in_any_encoding(scripted, tmp_path):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        assert run("ask", "Why?", stdin="Un café très serré".encode(encoding)).stdout.endswith("très serré\n\nWhy?\n")
    (tmp_path / "a.txt").write_text("alpha")
    assert (
        run("ask", "-f", "a.txt", "Why?", cwd=tmp_path).stdout
        == 'You said: <file name="a.txt">\nalpha\n</file>\n\nWhy?\n'
    )


def test_a_chat_goes_on_with_its_own_settings_and_from_disk_after_stop(scripted):
    config_path().parent.mkdir(parents=True)
    config_path().write_text('[presets.brief]\nsystem = "Be brief."\nwindow = 2000')
    run("ask", "-p", "brief", "--max-tokens", "2", words(1, 200))
    run("stop")
    result = json.loads(run("ask", "-c", "say:a second answer", "--json").stdout)
    assert (result["text"], result["context"]["window"]) == ("a second answer", 2000)
    assert result["usage"]["prompt_tokens_details"]["cached_tokens"] > 0.9 * result["usage"]["prompt_tokens"]
    assert [text for text, _ in saved()[1:]] == ["Yo", "say:a second answer", "a second answer"]
    with ChatStore() as store:
        store.delete(store.latest().id)
    assert not list(disk_cache_folder().iterdir())


def test_in_a_pipeline_each_question_follows_the_one_before(scripted):
    run("ask", "say:first")
    with start("-c", "say:third", stdin=subprocess.PIPE) as third:
        assert b"Reading stdin" in third.stderr.readline()
        run("ask", "say:another chat")
        third.communicate(run("ask", "-c", "say:second").stdout.encode())
    assert [text for text, _ in saved()[1::2]] == ["another chat", "second", "third"]


def test_going_on_keeps_the_limit_that_a_chat_has_saved(scripted):
    with ChatStore() as store:
        chat = store.create(Preset(max_tokens=2))
        assert run("ask", "-c", "--max-tokens", "3", "say:four").stdout == "fou\n"
        assert run("ask", "-c", "say:four").stdout == "fo\n"
        assert store.get(chat.id).settings.max_tokens == 2


def test_no_save_leaves_no_trace(scripted, home):
    assert "zanzibar" in run("ask", "--no-save", "zanzibar " * 20).stdout
    run("stop")
    assert not disk_cache_folder().exists()
    assert not [path for path in home.rglob("*") if path.is_file() and b"zanzibar" in path.read_bytes()]


def test_a_cut_is_reported_and_read_all_reads_everything(scripted, home):
    text = f"{words(1, 700)} NEEDLE {words(2, 300)}".encode()
    cut = run("ask", "--window", "2048", "--json", "Summarize this.", stdin=text)
    assert re.search(r"shortened 1 message .* --read-all", cut.stderr)
    assert json.loads(cut.stdout)["context"]["dropped_chars"] > 4000
    assert "shortened 1 message" in (home / "state" / "service.log").read_text()
    set_script(scripted.path, replies={"NEEDLE": "seen it", "seen it": "found", "one part of": "nothing"})
    whole = run("ask", "--window", "2048", "--read-all", "Summarize this.", stdin=text)
    assert whole.stdout == "found\n"
    assert re.fullmatch(r"Read all of the input, in \d parts\..*\n", whole.stderr)
    assert text.decode() in saved()[0][0]


def test_notes_that_do_not_fit_are_combined_in_rounds(scripted):
    set_script(scripted.path, replies={"NEEDLE": "NEEDLE " + "n" * 200, "one part of": "n" * 200})
    done = run("ask", "--window", "1024", "--read-all", "Find it.", stdin=f"{words(1, 1500)} NEEDLE".encode())
    assert done.stdout.startswith("NEEDLE")
    assert "To fit" not in done.stderr


def test_a_schema_is_enforced(scripted, tmp_path):
    (tmp_path / "schema.json").write_text('{"enum": ["yes"]}', "utf-16")
    assert run("ask", "--schema", tmp_path / "schema.json", "say:no").stdout == '"yes"\n'


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        ([], 2, "No question was given"),
        (["-c", "hi"], 2, "no chat to continue"),
        (["--temperature", "-1", "hi"], 2, "temperature"),
        (["--window", "5", "hi"], 2, "window"),
        (["-p", "absent", "hi"], 2, "no preset 'absent'"),
        (["-f", "absent.txt", "hi"], 1, "absent.txt"),
        (["--schema", __file__, "hi"], 1, "not valid JSON"),
        (["-m", "./absent.gguf", "hi"], 1, "no file or folder"),
        (["--device", "cuda", "hi"], 1, "found only: cpu"),
        (["--truncation", "disabled", "a" * 5000], 1, "the context window holds 4,096"),
    ],
    ids=range(10),
)
def test_bad_input_gets_one_message(scripted, arguments, status, complaint):
    done = run("ask", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert complaint in done.stderr


def test_input_past_the_limit_is_refused_before_a_model_loads(scripted):
    done = run("ask", "hi", stdin=b"a " * (2**25 + 1))
    assert (done.returncode, client.status()) == (1, None)
    assert "64 M" in done.stderr


def test_a_damaged_store_costs_a_notice_not_the_answer(scripted, home):
    (home / "data").mkdir(parents=True)
    (home / "data" / "chats.db").write_bytes(b"not a database" * 99)
    done = run("ask", "say:still here")
    assert (done.stdout, (home / "data" / "chats.db").read_bytes()) == ("still here\n", b"not a database" * 99)
    assert "not saved" in done.stderr


def test_a_home_with_spaces_and_accents(scripted, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCALCHAT_HOME", str(tmp_path / "Zoë's 家 folder"))
    try:
        run("ask", words(1, 20))
        run("stop")
        assert json.loads(run("ask", "-c", "hi", "--json").stdout)["usage"]["prompt_tokens_details"]["cached_tokens"]
    finally:
        run("stop")


def test_an_unwritable_home_is_named(scripted, home):
    home.write_text("a file, so that nothing can be made under it")
    done = run("ask", "hi")
    assert done.returncode == 1
    assert "LOCALCHAT_HOME" in done.stderr


@posix
@pytest.mark.parametrize("phase", ["stdin", "load", "reply"])
def test_ctrl_c_exits_130_quietly_and_keeps_what_was_said(scripted, phase):
    set_script(scripted.path, step_seconds=0.05, load_seconds=60 * (phase == "load"))
    with start(f"say:{words(1, 300)}", stdin=subprocess.PIPE if phase == "stdin" else subprocess.DEVNULL) as process:
        if phase == "stdin":
            assert b"Reading stdin" in process.stderr.readline()
        elif phase == "load":
            wait_for(lambda: (status := client.status()) and status.models)
        else:
            process.stdout.read(3)
        for _ in range(3):
            process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read()) == (130, b"")
    if phase == "reply":
        assert saved()[1][0].startswith(words(1, 300)[:3])
        wait_for(lambda: client.status().models[0].requests == 0)


@posix
def test_a_reader_that_leaves_stops_it_quietly(scripted):
    set_script(scripted.path, step_seconds=0.02)
    with start(f"say:{words(1, 300)}") as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.wait(30), process.stderr.read()) == (0, b"")


def test_a_worker_killed_in_mid_reply_is_an_error_and_the_next_request_works(scripted):
    set_script(scripted.path, step_seconds=0.05)
    with start(f"say:{words(1, 300)}") as process:
        process.stdout.read(3)
        psutil.Process(client.status().models[0].pid).kill()
        assert b"Try again" in process.stderr.read()
    assert (process.returncode, saved()[1][1]) == (1, "failed")
    assert run("ask", "say:back").stdout == "back\n"


def on_a_terminal(reply, kind="xterm"):
    import pty

    ours, theirs = pty.openpty()
    with start(f"say:{reply}\nend", stdout=theirs, env=os.environ | {"TERM": kind}) as process:
        shown = b""
        while b"end" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 0
    return shown


@posix
def test_a_terminal_gets_rendered_markdown_unless_it_is_dumb(scripted):
    reply = "**bold** List<String>\n__init__\n\n- item\n\n````text\n```\n\n**code**\n````"
    shown = on_a_terminal(reply)
    assert re.search(rb"\x1b\[1mbold\x1b\[0m List<String> *\r\n__init__", shown)
    assert "•".encode() in shown and b"**code**" in shown
    assert on_a_terminal(reply, "dumb").decode().replace("\r", "").startswith(reply)


def test_a_warm_ask_imports_nothing_heavy(scripted):
    run("ask", "hi")
    imports = run("ask", "hi", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    names = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "localchat.client" in names
    assert not names & {"torch", "transformers", "textual", "llama_cpp", "numpy", "huggingface_hub", "rich", "asyncio"}
    assert not names & {"mcp", "logging", "PIL", "localchat.tools", "localchat.session.rewrites"}


@pytest.mark.real
@pytest.mark.skipif(sys.platform == "win32", reason="an audit hook is added through PYTHONPATH")
def test_a_real_model_answers_with_no_traffic_beyond_loopback(real_model, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def note(event, args):\n"
        "    if event in ('socket.connect', 'socket.getaddrinfo', 'socket.sendto'):\n"
        f"        print(args[event != 'socket.getaddrinfo'], file=open({str(tmp_path / 'traffic')!r}, 'a'))\n"
        "sys.addaudithook(note)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = run("ask", "-m", real_model.id, "--temperature", "0", "--max-tokens", "12", "What is the capital of France?")
    assert "Paris" in done.stdout
    assert {"127.0.0.1" in line for line in (tmp_path / "traffic").read_text().splitlines()} == {True}
    [loaded] = json.loads(run("ps", "--json").stdout)["models"]
    has_torch = (
        any("libtorch" in part.path for part in psutil.Process(loaded["pid"]).memory_maps()) if psutil.LINUX else None
    )
    assert has_torch in (None, real_model.backend == "torch")


def test_a_mention_attaches_nothing_and_ask_says_so(scripted, tmp_path):
    (tmp_path / "a b.png").touch()
    done = run("ask", 'Is @"a b.png" by @bob?', cwd=tmp_path)
    assert done.stdout.strip() == 'You said: Is @"a b.png" by @bob?'
    assert done.stderr == "@a b.png was sent as text. To attach the file, use -f 'a b.png'.\n"
