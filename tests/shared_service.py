"""Fixtures with which the tests of one module share a service and a loaded model, which are slow to start."""

import shutil

import pytest

from localchat import client
from localchat.chats.store import ChatStore
from tests.conftest import ROOT
from tests.scripted import scripted_model, set_script


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    root = tmp_path_factory.mktemp("shared")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOCALCHAT_HOME", str(root / "home"))
        patch.setenv("LOCALCHAT_WORKER", "tests.scripted")
        patch.setenv("PYTHONPATH", str(ROOT))
        patch.setenv("HF_HUB_CACHE", str(root / "hub"))
        patch.setenv("HOME", str(root))  # where other programs keep their models
        yield root, scripted_model(root / "scripted", window=1024)
        client.stop()


@pytest.fixture(autouse=True)
def home(shared):
    path = shared[0] / "home"
    shutil.rmtree(path / "data", ignore_errors=True)
    for name in "config.toml", "remotes.json", "mcp.json", "state/theme", "state/last-model":
        (path / name).unlink(missing_ok=True)
    path.mkdir(exist_ok=True)
    return path


@pytest.fixture
def scripted(shared, monkeypatch):
    model = shared[1]
    set_script(model.path)
    monkeypatch.setenv("LOCALCHAT_MODEL", model.id)
    return model


@pytest.fixture
def store(home):
    with ChatStore() as opened:
        yield opened


@pytest.fixture
def requests(monkeypatch):
    """Every request that the app makes."""
    made, generate = [], client.generate
    monkeypatch.setattr(client, "generate", lambda *call: made.append(call[2]) or generate(*call))
    return made
