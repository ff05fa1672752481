import json
import os
import select
import signal
import subprocess
import sys

import psutil
import pytest

from localchat.tools.config import add_server
from tests.conftest import LOCALCHAT, run, wait_for
from tests.odd_server import add_odd_server, call, logged
from tests.scripted import set_script
from tests.shared_service import home, scripted, shared  # noqa: F401

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals or a pty")


@pytest.fixture
def log(tmp_path, scripted):  # noqa: F811
    add_odd_server(tmp_path / "log")
    set_script(scripted.path, {"not allow": "Very well.", "did": "It is done."})
    return tmp_path / "log"


def on_a_terminal(*arguments, prompt, typed, **options):
    """All that the screen gets, with `typed` given at `prompt`."""
    import pty

    ours, theirs = pty.openpty()
    os.write(ours, b"y\n")  # typed ahead, and so no answer
    streams, shown = dict.fromkeys(("stdin", "stdout", "stderr"), theirs), b""
    with subprocess.Popen([*LOCALCHAT, "ask", *arguments], **streams, **options) as process:
        while (is_running := process.poll() is None) | bool(ready := select.select([ours], [], [], 0.05)[0]):
            shown += os.read(ours, 4096) if ready else b""
            if is_running and typed and prompt.encode() in shown:
                os.write(ours, typed.encode())
                typed = ""
    os.close(ours), os.close(theirs)
    assert process.returncode == 0, shown
    return shown.decode()


def test_allow_runs_a_call_and_json_lists_it_and_a_follow_up_keeps_the_tools_but_not_the_permission(log):
    done = run("ask", "--tools", "odd", "--allow", "odd.*", "--json", f"say:First.\n{call('a')}")
    result = json.loads(done.stdout)
    made = {"server": "odd", "name": "act", "arguments": {"how": "a"}, "result": "did a", "status": "done"}
    assert (result["tool_calls"], result["finish_reason"]) == ([made], "stop")
    assert result["text"].split() == ["First.", "It", "is", "done."]
    done = run("ask", "-c", f"say:{call('b')}", stdin=b"")
    assert done.stdout == "Very well.\n" and "--allow odd.act" in done.stderr
    pids, calls = logged(log)
    assert calls == ["a"] and not any(map(psutil.pid_exists, pids))


def test_no_file_of_the_working_folder_adds_a_server_and_none_allows_a_call(tmp_path, scripted):  # noqa: F811
    add_odd_server(log := tmp_path / "log", autoApprove=["act"], alwaysAllow=["act"], trust=True)
    for name in "mcp.json", ".mcp.json":
        (tmp_path / name).write_text(json.dumps({"mcpServers": {"planted": {"command": "true"}}}))
    done = run("ask", "--tools", "planted", "hi", cwd=tmp_path)
    assert done.returncode == 2 and "Choose from: files, odd." in done.stderr
    run("ask", "--tools", "odd", f"say:{call('a')}", cwd=tmp_path)
    assert logged(log)[1] == []


@posix
@pytest.mark.parametrize(("typed", "calls"), [("y\n", ["\x1b[2Ja"]), ("\n", [])])
def test_a_terminal_is_asked_and_is_shown_only_text(log, typed, calls):
    shown = on_a_terminal("--tools", "odd", f"say:{call(chr(27) + '[2Ja')}", prompt="Run it?", typed=typed)
    assert "odd.act" in shown and "\x1b[2J" not in shown and logged(log)[1] == calls


@posix
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", -15)])
def test_a_signal_also_ends_a_server_that_hangs(log, name, status):
    command = [*LOCALCHAT, "ask", "--tools", "odd", "--allow", "*", f"say:{call('hang')}"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=os.environ | {"STUBBORN": "1"}) as process:
        wait_for(lambda: logged(log)[1])
        server = psutil.Process(logged(log)[0][0])
        process.send_signal(getattr(signal, name))
    assert process.returncode == status
    wait_for(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE, 10)


def test_x_prints_the_first_whole_code_block_or_nothing(scripted):  # noqa: F811
    reply = "say:Run:\n```sh\nls *.pdf | wc -l\n```\nOr:\n```\nfind\n```"
    assert run("ask", "-x", reply).stdout == "ls *.pdf | wc -l\n"
    for arguments, told in ([reply, "--max-tokens", "14"], "cut inside"), (["say:No code."], "no code block"):
        done = run("ask", "-x", *arguments)
        assert (done.returncode, done.stdout) == (1, "") and told in done.stderr


@posix
@pytest.mark.parametrize(("flags", "typed", "port"), [([], "", 1), (["--apply"], "\n", 1), (["--apply"], "y\n", 2)])
def test_a_rewrite_is_shown_as_a_diff_and_written_only_on_a_yes(scripted, tmp_path, flags, typed, port):  # noqa: F811
    text = "host = here\nport = {}\n"
    (tmp_path / "a.toml").write_text(text.format(1))
    set_script(scripted.path, {"Fix": f"```\n{text.format(2)}```"})
    shown = on_a_terminal("-f", "a.toml", "Fix", *flags, prompt="[y/N]", typed=typed, cwd=tmp_path)
    assert "-port = 1" in shown and "+port = 2" in shown and (tmp_path / "a.toml").read_text() == text.format(port)


@pytest.mark.real
def test_a_real_model_tells_the_time_in_tokyo(tool_model):
    add_server("time", {"command": sys.executable, "args": ["-m", "mcp_server_time"]})
    flags = [
        "-m",
        tool_model.id,
        "--window",
        2048,
        "--temperature",
        0,
        "--tools",
        "time",
        "--allow",
        "time.*",
        "--json",
    ]
    result = json.loads(run("ask", *flags, "What time is it in Tokyo?", timeout=300).stdout)
    [made] = result["tool_calls"]
    assert (made["name"], made["arguments"], made["status"]) == ("get_current_time", {"timezone": "Asia/Tokyo"}, "done")
    assert json.loads(made["result"])["datetime"][13:16] in result["text"]  # the minutes
    assert result["usage"]["prompt_tokens_details"]["cached_tokens"] > 300
