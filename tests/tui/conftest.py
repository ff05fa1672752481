"""The tests of one module share a service and a loaded model, which take longer to start than a test to run."""

import shutil
from contextlib import asynccontextmanager

import pytest

from localchat import client
from localchat.chats.store import ChatStore
from localchat.config import load_settings
from localchat.tui.app import ChatApp
from tests.conftest import ROOT
from tests.scripted import scripted_model, set_script
from tests.tui.user import User


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    root = tmp_path_factory.mktemp("tui")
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
    for name in "config.toml", "remotes.json", "state/theme", "state/last-model":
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
def start(store, tmp_path, monkeypatch):
    """`async with start() as user` runs the app, in an empty folder."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")

    @asynccontextmanager
    async def running(chat=None, size=(80, 24), **flags):
        app = ChatApp(store, load_settings().updated(**flags), chat and store.get(chat.id), flags)
        async with app.run_test(size=size, notifications=True, tooltips=True) as pilot:
            yield User(pilot)

    return running


@pytest.fixture
def requests(monkeypatch):
    """Every request that the app makes."""
    made, generate = [], client.generate
    monkeypatch.setattr(client, "generate", lambda *call: made.append(call[2]) or generate(*call))
    return made
