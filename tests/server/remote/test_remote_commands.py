"""Adding remotes, and using them as a user does."""

import json
import shutil
import subprocess
import sys

import pytest

from localchat.errors import ModelError, ModelNotFoundError, StorageError, UsageError
from localchat.models.remotes import Remote, add_remote, list_remotes, remotes_path
from localchat.models.resolve import resolve
from localchat.server.remote.estimate import estimate_tokens
from tests.conftest import ROOT, run


def test_add_list_and_remove():
    assert run("remote", "add", "gpu", "gpu-box.example:8000", "--key-env", "GPU_KEY", "--window", 8192).returncode == 0
    listed = {
        "name": "gpu",
        "url": "http://gpu-box.example:8000/v1",
        "key_env": "GPU_KEY",
        "model": None,
        "window": 8192,
    }
    assert json.loads(run("remote", "list", "--json").stdout) == [listed]
    with pytest.raises(UsageError, match="already a remote @gpu"):
        add_remote("gpu", "http://other.example")
    assert run("remote", "rm", "@gpu").returncode == 0
    with pytest.raises(ModelNotFoundError, match="remote add"):
        resolve("@gpu")


@pytest.mark.parametrize(
    ("given", "base"),
    [
        ("http://a.example:8000/", "http://a.example:8000/v1"),
        ("https://a.example/v1/", "https://a.example/v1"),
        ("https://a.example/llm/v1/chat/completions", "https://a.example/llm/v1"),
        ("https://a.example/team", "https://a.example/team/v1"),
        ("[::1]:8000", "http://[::1]:8000/v1"),
    ],
)
def test_addresses_as_people_paste_them(given, base):
    assert add_remote("a", given).url == base


@pytest.mark.parametrize(
    "arguments",
    [
        ("a/b", "http://a.example"),
        ("a", "ftp://a.example"),
        ("a", "http://a.example:port"),
        ("a", "http://"),
        ("a", "http://me:secret@a.example"),
        ("a", "http://a.example/v1?key=secret"),
        ("a", "http://a.example", "sk-secret"),
    ],
)
def test_bad_remotes_are_refused_without_repeating_a_secret(arguments):
    with pytest.raises(UsageError) as caught:
        add_remote(*arguments)
    assert "secret" not in str(caught.value) and not list_remotes()


def test_version_1_of_the_file_is_read(home, monkeypatch):
    home.mkdir()
    shutil.copy(ROOT / "tests/fixtures/remotes-v1.json", remotes_path())
    assert list_remotes() == [
        Remote("gpu", "https://gpu-box.example/v1", "GPU_KEY", "org/big", 32768),
        Remote("desk", "http://desk.example:11434/v1"),
    ]
    monkeypatch.delenv("GPU_KEY", raising=False)
    with pytest.raises(ModelError, match="GPU_KEY, which is not set"):
        resolve("@gpu")
    monkeypatch.setenv("GPU_KEY", "hunter2")
    assert resolve("@gpu").remote.model == "org/big"
    assert resolve("@gpu/org/small").remote.model == "org/small"
    assert "hunter2" not in repr(resolve("@gpu"))


@pytest.mark.parametrize(("content", "says"), [('{"version": 2}', "newer"), ("{oops", "Fix it")])
def test_a_file_that_cannot_be_read_is_left_alone(home, content, says):
    home.mkdir()
    remotes_path().write_text(content)
    with pytest.raises(StorageError, match=says):
        add_remote("a", "http://a.example")
    assert remotes_path().read_text() == content


def test_ask_says_where_text_goes_and_the_key_is_kept_nowhere(home, start_remote, monkeypatch):
    start_remote(key="hunter2", added={"key_env": "BOX_KEY"})
    monkeypatch.setenv("BOX_KEY", "stale")
    assert "refused the key" in run("ask", "-m", "@box", "Hi").stderr  # which starts the service, with that key
    monkeypatch.setenv("BOX_KEY", "hunter2")
    asked = run("ask", "-m", "@box", "--json", "Hi")
    answer = json.loads(asked.stdout)
    assert (answer["text"], answer["engine"]["backend"]) == ("echo: Hi", "remote")
    assert "your text is sent to the server at 127.0.0.1" in asked.stderr
    assert "hunter2" not in asked.stdout + run("ps", "--json").stdout
    assert not [path for path in home.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_a_remote_does_not_become_the_default_by_being_used(start_remote, scripted, monkeypatch):
    start_remote()
    run("ask", "Hi")
    monkeypatch.delenv("LOCALCHAT_MODEL")
    assert run("ask", "-m", "@box", "Hi").stdout == "echo: Hi\n"
    assert run("ask", "Hi").stdout == "You said: Hi\n"


def test_no_http_library_is_imported_until_a_remote_runs():
    modules = (
        "localchat.cli.ask, localchat.cli.jobs, localchat.cli.evaluate, localchat.cli.remote, localchat.server.pool"
    )
    code = f"import sys, {modules}; sys.exit('httpx2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.real
@pytest.mark.parametrize(
    "text",
    [
        "The committee postponed its decision until the harbour had been surveyed again.\n",
        "2031-04-05T10:11:12Z ERROR worker[4711] 10.0.0.17:8443 retry=3 id=9f86d081884c\n",
        "def area(shape):\n    return {'w': shape.w, 'h': shape.h}[key] * 0.5  # m²\n",
        "今天天气很好，我们一起去公园散步，然后在湖边吃午饭。",
        "Завтра утром мы поедем на вокзал встречать бабушку. ",
        "Die Straßenbahnhaltestelle wird voraussichtlich übermorgen verlegt. ",
    ],
)
def test_the_estimate_errs_high_but_not_wildly(full_model, text):
    from tokenizers import Tokenizer

    real = len(Tokenizer.from_file(f"{full_model.path}/tokenizer.json").encode(text * 5).ids)
    assert real <= estimate_tokens(text * 5) <= 2.5 * real
