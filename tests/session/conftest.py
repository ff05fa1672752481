import pytest

from localchat.config import Preset, load_settings
from localchat.session.session import Session
from tests.shared_service import home, requests, scripted, shared, store  # noqa: F401


@pytest.fixture
def open_session(store, scripted):  # noqa: F811
    def opened(chat_id=None, **settings):
        chat = chat_id and store.get(chat_id)
        return Session(store, load_settings(), chat.settings if chat else Preset(**settings), chat)

    return opened
