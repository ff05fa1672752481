from contextlib import asynccontextmanager

import pytest

from localchat.config import load_settings
from localchat.tui.app import ChatApp
from tests.shared_service import home, requests, scripted, shared, store  # noqa: F401
from tests.tui.user import User


@pytest.fixture
def start(store, tmp_path, monkeypatch):  # noqa: F811
    """`async with start() as user` runs the app, in an empty folder."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")

    @asynccontextmanager
    async def running(chat=None, size=(80, 24), **flags):
        app = ChatApp(store, load_settings().updated(**flags), chat and store.get(chat.id), flags)
        async with app.run_test(size=size, notifications=True, tooltips=True) as pilot:
            yield User(pilot)

    return running
