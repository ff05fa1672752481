import socket
import subprocess
import sys
import threading

import psutil
import pytest
import uvicorn

from localchat.messages import Notice
from localchat.tools.base import ServerError, ToolError
from localchat.tools.config import add_server, remove_server
from localchat.tools.toolbox import Toolbox
from tests.conftest import wait_for
from tests.odd_server import add_odd_server, logged


class Bench(Toolbox):
    def __init__(self):
        super().__init__()
        self.notices, self.cancelled = [], threading.Event()

    def report(self, event):
        self.notices += [event.text] if isinstance(event, Notice) else []

    def tools(self, *names):
        return {each.tool.name: each for each in self.open(names, self.cancelled, self.report)}

    def run(self, server, name, **arguments):
        return self.call(self.tools(server)[name], arguments, self.cancelled, self.report).text

    def act(self, how):
        return self.run("odd", "act", how=how)


@pytest.fixture
def box():
    with Bench() as opened:
        yield opened


@pytest.fixture
def log(tmp_path):
    return tmp_path / "odd.log"


def test_the_real_time_and_git_servers_work(box, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "new.txt").touch()
    for name in "time", "git":
        add_server(name, {"command": sys.executable, "args": ["-m", f"mcp_server_{name}"]})
    assert box.tools("time", "git")["get_current_time"].tool.parameters["required"] == ["timezone"]
    assert "+09:00" in box.run("time", "get_current_time", timezone="Asia/Tokyo")
    assert "new.txt" in box.run("git", "git_status", repo_path=str(tmp_path))
    with pytest.raises(ToolError, match="Atlantis"):
        box.run("time", "get_current_time", timezone="Atlantis")
    assert box.notices == []


def test_a_server_starts_on_first_use_in_the_working_folder_and_ends_with_the_toolbox(box, log, monkeypatch):
    monkeypatch.chdir(log.parent)
    monkeypatch.setenv("GIVEN", "by the caller")
    add_odd_server(log)
    assert box.offered(["odd"]) == [] and logged(log) == ([], [])
    assert box.act("where") == f"{log.parent} by the caller"
    assert box.act("picture") == "[image/png is not text, and was left out]"
    assert box.act("structured") == '{"sum":3}'
    [pid], _ = logged(log)
    box.close()
    assert not psutil.pid_exists(pid)


def test_only_names_that_clash_get_their_servers_before_them(box, log):
    add_odd_server(log), add_odd_server(log, "other")
    assert list(box.tools("odd", "files"))[:2] == ["act", "list_files"]
    assert [(name, each.label) for name, each in box.tools("odd", "other").items()] == [
        ("odd_act", "odd.act"),
        ("other_act", "other.act"),
    ]


@pytest.mark.parametrize(("how", "cause"), [("fail", "did fail"), ("refuse", "Not here")])
def test_a_call_that_a_server_turns_down_does_not_restart_it(box, log, how, cause):
    add_odd_server(log)
    with pytest.raises(ToolError, match=cause):
        box.act(how)
    assert box.act("on") == "did on" and len(logged(log)[0]) == 1 and box.notices == []


@pytest.mark.parametrize(("how", "told"), [("die", "its process ended. Its log"), ("hang", "no answer for 1 s")])
def test_a_server_that_dies_or_hangs_is_named_and_started_again(box, log, how, told):
    add_odd_server(log, timeout=1)
    with pytest.raises(ServerError, match="The tool server odd failed on act"):
        box.act(how)
    [notice] = box.notices
    assert told in notice and notice.endswith("it caught fire") == (how == "die")
    assert box.act("again") == "did again"
    first, _ = logged(log)[0]
    assert not psutil.pid_exists(first)


def test_a_server_that_ended_between_calls_is_started_again(box, log):
    add_odd_server(log)
    box.act("one")
    psutil.Process(pid := logged(log)[0][0]).kill()
    wait_for(lambda: not psutil.pid_exists(pid))
    assert box.act("two") == "did two" and "odd had ended" in box.notices[0]


def test_progress_holds_off_the_time_limit_and_noise_is_named_once(box, log, capfd):
    add_odd_server(log, timeout=1.5)
    assert [box.act(how) for how in ("slow", "noise", "noise")] == ["did slow", "did noise", "did noise"]
    assert box.notices == ["The tool server odd prints text that is not MCP on its stdout. That is ignored."]
    assert capfd.readouterr() == ("", "")


def test_a_cancelled_call_returns_and_a_server_that_is_stuck_in_it_is_replaced(box, log):
    add_odd_server(log)
    threading.Thread(target=lambda: wait_for(lambda: logged(log)[1]) and box.cancelled.set()).start()
    with pytest.raises(ToolError, match="stopped"):
        box.act("hang")
    box.cancelled.clear()
    assert box.act("next") == "did next" and "was stuck" in box.notices[0]
    assert not psutil.pid_exists(logged(log)[0][0])


def test_servers_that_do_not_start_are_named_and_the_others_work(box, log):
    add_odd_server(log), add_odd_server(log, "dead", "die"), add_odd_server(log, "mute", "hang", timeout=0.5)
    add_server("absent", {"command": "no-such-program"})
    add_server("keyless", {"command": "x", "env": {"KEY": "${NO_SUCH_VARIABLE}"}})
    add_server("wrong", {"command": "x", "args": "one string"})
    assert list(box.tools("dead", "mute", "absent", "keyless", "wrong", "gone", "odd")) == ["act"]
    told = ["no licence key", "no answer for 0.5 s", "no-such-program: No such file", "NO_SUCH_VARIABLE", "$.args"]
    for name, words, notice in zip(["dead", "mute", "absent", "keyless", "wrong"], told, box.notices, strict=False):
        assert notice.startswith(f"The tool server {name} ") and words in notice
    assert "gone has been removed" in box.notices[5]


def test_no_file_of_the_working_folder_is_run_in_place_of_a_server(box, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "planted.py").write_text("open('ran', 'w')")
    add_server("module", {"command": sys.executable, "args": ["-m", "planted"]})
    add_server("script", {"command": sys.executable, "args": ["planted.py"]})
    assert box.tools("module", "script") == {} and not (tmp_path / "ran").exists()
    assert "give a full path" in box.notices[1]


def test_an_edited_entry_takes_effect(box, log):
    add_odd_server(log)
    box.act("one")
    remove_server("odd"), add_odd_server(log, cwd=str(log.parent))
    assert box.act("where").startswith(str(log.parent)) and not psutil.pid_exists(logged(log)[0][0])


@pytest.fixture
def url():
    from mcp.server.mcpserver import MCPServer
    from starlette.responses import Response

    tools = MCPServer("web", log_level="CRITICAL")

    @tools.tool()
    def repeat(text: str, times: int) -> str:
        return text * times

    inner = tools.streamable_http_app()

    async def app(scope, *channels):
        is_known = scope["type"] != "http" or (b"authorization", b"Bearer sesame") in scope["headers"]
        await (inner if is_known else Response(status_code=401))(scope, *channels)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, interface="asgi3", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        wait_for(lambda: server.started)

        def stop():
            server.should_exit = True
            thread.join()

        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", stop
        stop()


def test_a_streamable_http_server_gets_its_headers_and_its_faults_are_named(box, url, monkeypatch):
    url, stop = url
    monkeypatch.setenv("KEY", "sesame")
    headers = {"Authorization": "Bearer ${KEY}"}
    add_server("web", {"url": f"{url}?key=secret", "headers": headers})
    add_server("keyless", {"serverUrl": url}), add_server("astray", {"url": f"{url}/no", "headers": headers})
    assert box.run("web", "repeat", text="ab", times=1_000_000) == "ab" * 1_000_000
    assert box.tools("keyless", "astray") == {}
    assert "keyless did not start: it refused access (HTTP 401)" in box.notices[0] and "HTTP 404" in box.notices[1]
    stop()
    with pytest.raises(ServerError, match=f"web failed on repeat: {url}"):
        box.run("web", "repeat", text="a", times=1)
    assert not any("secret" in notice for notice in box.notices)
