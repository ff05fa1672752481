import json

import pytest

from localchat.cli import run as command
from localchat.cli import tui
from localchat.errors import UsageError
from tests import mock_hub
from tests.conftest import run
from tests.shared_service import home, scripted, shared  # noqa: F401


@pytest.fixture
def opened(monkeypatch):
    """On a terminal. The flags of each chat app that was opened."""
    flags = []
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr(tui, "is_screen", lambda _: True)
    monkeypatch.setattr(command, "open_tui", lambda resume, chat, given, indexes, tools: flags.append(given))
    return flags


def test_with_a_prompt_or_piped_text_it_answers_as_ask_does(scripted):  # noqa: F811
    done = run("run", scripted.id, "Why", "so?", stdin=b"Because.")
    assert (done.returncode, done.stdout, done.stderr) == (0, "You said: Because.\n\nWhy so?\n", "")
    done = run("run", scripted.id, "--json", "--max-tokens", "3", "--verbose", stdin=b"say:four")
    assert json.loads(done.stdout)["text"] == "fou" and "tok/s" in done.stderr


def test_off_a_terminal_a_missing_model_is_not_fetched_and_the_command_is_given(tmp_path, monkeypatch):
    for hub in mock_hub.serve(tmp_path, monkeypatch):
        for prompt in ["hi"], []:
            done = run("run", "smollm2-360m", *prompt)
            assert (done.returncode, done.stdout) == (1, "") and "`localchat pull smollm2-360m`" in done.stderr
        assert hub.requests == []


def test_with_no_prompt_it_opens_the_chat_app_with_its_flags(scripted, opened, home):  # noqa: F811
    (home / "config.toml").write_text('[presets.brief]\nsystem = "Be brief."\nmodel = "another"')
    command.run.main([scripted.id, "-p", "brief", "--temperature", "0"], standalone_mode=False)
    given = {name: value for name, value in opened[0].items() if value is not None}
    assert given == {"model": scripted.id, "system": "Be brief.", "temperature": 0}
    with pytest.raises(UsageError, match="--no-save is for a single answer"):
        command.run.main([scripted.id, "--no-save"], standalone_mode=False)
