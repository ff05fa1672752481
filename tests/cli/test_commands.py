import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from localchat import __version__, client
from localchat.cli.main import COMMANDS
from localchat.config import Settings
from localchat.errors import EngineError
from localchat.jobs.bench.work import WORK
from tests.conftest import LOCALCHAT, run


def test_help_version_and_completion():
    shown = run("--help").stdout
    assert all(f"\n  {command} " in shown for command in COMMANDS)
    assert __version__ in run("--version").stdout
    wanted = {"_LOCALCHAT_COMPLETE": "bash_complete", "COMP_WORDS": "localchat ask --tr", "COMP_CWORD": "2"}
    assert run(env=os.environ | wanted).stdout == "plain,--truncation\n"


def test_config_shows_every_setting(monkeypatch):
    monkeypatch.setenv("LOCALCHAT_WINDOW", "512")
    assert {line.split()[0] for line in run("config").stdout.splitlines()[1:]} == set(Settings.__struct_fields__)
    assert json.loads(run("config", "--json").stdout)["settings"]["window"] == 512


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a full device")
@pytest.mark.parametrize(("redirection", "status", "lines"), [(">&- 2>&- <&-", 0, 0), ("> /dev/full", 1, 1)])
def test_streams_that_are_closed_or_full(redirection, status, lines):
    done = subprocess.run(f"{shlex.join(LOCALCHAT)} config --json {redirection}", shell=True, capture_output=True)
    assert (done.returncode, done.stderr.count(b"\n")) == (status, lines)


def test_a_status_from_another_version_is_one_error(monkeypatch):
    monkeypatch.setattr(client, "_ask", lambda call: b'{"process": 1}')
    with pytest.raises(EngineError, match="localchat stop"):
        client.status()


def test_doctor_reports_both_engines_and_a_broken_config(home):
    home.mkdir()
    (home / "config.toml").write_text("windw = 1")
    done = run("doctor", "--json")
    report = json.loads(done.stdout)
    assert all("cpu" in report["engines"][name]["devices"] for name in ("torch", "llama.cpp"))
    assert done.returncode == 1
    assert "line 1" in report["problems"][-1]["problem"]


def test_bench_measures_our_engine_beside_another_server(scripted, tmp_path):
    elsewhere = os.environ | {"LOCALCHAT_HOME": str(tmp_path / "other")}
    command = [*LOCALCHAT, "serve", "--port", "0", "--window", "1024"]
    with subprocess.Popen(command, env=elsewhere, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as other:
        try:
            url = next(word for line in other.stdout for word in line.split() if word.startswith("http://"))
            work = [f"--work={kind}" for kind in WORK]
            done = run("bench", "--url", url.rstrip(".,"), "--window", "1024", "--rounds", "1", "--json", *work)
        finally:
            other.terminate()
    result = json.loads(done.stdout)
    assert set(result["other"]) < set(result["localchat"])
    assert all(result["ratio"][figure] > 0 for figure in ("prompt_tok_s", "reply_tok_s", "crowd_tok_s", "late_mean_s"))
    assert all(result["ratio"][figure] > 0 for figure in ("deep_reply_tok_s", "chats_tok_s", "busy_share"))
    assert all(result["localchat"][figure] > 0 for figure in ("load_s", "peak_memory_mb", "bandwidth_gb_s"))
    assert "reply, tokens/s" in run("bench", "--rounds", "1", "--work", "speed").stdout
