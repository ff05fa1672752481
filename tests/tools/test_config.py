import json
import sys
from pathlib import Path

import pytest

from localchat.errors import StorageError
from localchat.tools.config import backup_path, mcp_path, read_entries, server_names
from localchat.tools.entries import parse_entry, resolved
from tests.conftest import run

ENTRY = '{"command": "npx", "args": ["-y", "a//b", 8080]}'
PASTED = {
    "usual": f'{{"mcpServers": {{"my.server": {ENTRY}}}, "globalShortcut": ""}}',
    "VS Code": f'{{\n// mine\n"inputs": [], /* x */ "servers": {{"my.server": {ENTRY},\n}},\n}}',
    "no frame": f'{{"my.server": {ENTRY}}}',
}


def write(text, encoding="utf-8"):
    mcp_path().parent.mkdir(parents=True, exist_ok=True)
    mcp_path().write_text(text, encoding=encoding, newline="\r\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", PASTED)
def test_a_block_from_another_app_is_read(form, encoding):
    write(PASTED[form], encoding)
    assert server_names() == ["files", "my.server"]
    assert parse_entry("x", read_entries()["my.server"]).target == "npx -y a//b 8080"


def test_variables_are_filled_in_when_a_server_starts(monkeypatch, tmp_path):
    monkeypatch.setenv("KEY", "k")
    args = ["${KEY}", "${env:KEY}", "${UNSET:-else}", "${workspaceFolder}", "~/a", "$KEY"]
    entry = parse_entry("x", {"command": "c", "args": args, "env": {"ON": True, "OFF": None}, "timeout": 30_000})
    entry = resolved("x", entry, tmp_path)
    assert entry.args == ("k", "k", "else", str(tmp_path), f"{Path.home()}/a", "$KEY")
    assert (entry.env, entry.seconds) == ({"ON": "true"}, 30)


@pytest.mark.parametrize(("text", "told"), [('{\n// a\n"mcpServers": {"a" 1}}', "line 3"), ("[]", "no table")])
def test_a_broken_file_is_named_and_left_alone(text, told):
    write(text)
    with pytest.raises(StorageError, match=told):
        read_entries()
    before, done = mcp_path().read_bytes(), run("mcp", "add", "a", "--", "b")
    assert done.returncode == 1 and str(mcp_path()) in done.stderr and mcp_path().read_bytes() == before


def test_add_list_and_rm_keep_the_rest_of_the_file_and_show_no_secret(tmp_path):
    write(PASTED["VS Code"])
    (tmp_path / "server.py").touch()
    added = run("mcp", "add", "mine", "--env", "KEY=se=cret", "--", "python", "server.py", "--in", ".", cwd=tmp_path)
    assert str(backup_path()) in added.stderr and "// mine" in backup_path().read_text()
    run("mcp", "add", "web", "--url", "https://example.com/mcp?key=secret", "--header", "X-Key: secret")
    stored = json.loads(mcp_path().read_text())
    args = [str(tmp_path / "server.py"), "--in", "."]
    assert stored["servers"]["mine"] == {"command": "python", "args": args, "env": {"KEY": "se=cret"}}
    assert stored["servers"]["web"]["headers"] == {"X-Key": "secret"} and stored["inputs"] == []
    assert sys.platform == "win32" or mcp_path().stat().st_mode & 0o077 == 0
    assert run("mcp", "rm", "MINE").stderr == "Removed mine.\n"
    listed = json.loads(run("mcp", "list", "--json").stdout)
    assert [(one["name"], one["type"]) for one in listed] == [
        ("files", "built-in"),
        ("my.server", "stdio"),
        ("web", "http"),
    ]
    assert listed[2]["target"] == "https://example.com/mcp"


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["add", "a"], "either a command or --url"),
        (["add", "files", "--", "b"], "built in"),
        (["add", "a.b", "--", "b"], "cannot be a server's name"),
        (["add", "a", "--url", "example.com"], "not an address"),
        (["add", "a", "--url", "http://a", "--header", "K: a\r\nB: c"], "HTTP does not allow"),
        (["add", "a", "--env", "secret", "--", "b"], "NAME=VALUE"),
        (["rm", "a"], "no tool server 'a'"),
    ],
)
def test_a_wrong_command_says_what_to_do(arguments, told):
    done = run("mcp", *arguments)
    assert done.returncode == 2 and told in done.stderr and "secret" not in done.stderr and not mcp_path().exists()


def test_other_apps_spellings(tmp_path):
    assert [parse_entry("x", {"command": "c", "timeout": n}).seconds for n in (1800, 5000)] == [1800, 5]
    assert resolved("x", parse_entry("x", {"command": "npx -y a"}), tmp_path).args == ("-y", "a")
    entries = [{"url": "http://a/sse"}, {"url": "http://a", "transportType": "sse"}, {"url": "http://a/mcp"}]
    assert [parse_entry("x", entry).is_sse for entry in entries] == [True, True, False]
