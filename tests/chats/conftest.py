import pytest

from localchat.chats.store import ChatStore


@pytest.fixture
def store(home):
    with ChatStore() as opened:
        yield opened
