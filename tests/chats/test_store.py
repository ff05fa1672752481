import pytest
from hypothesis import given
from hypothesis import strategies as st

from localchat import config
from localchat.chats.records import Chat, SavedMessage, Stats, conversation
from localchat.chats.store import ChatNotFoundError, ChatStore, database_path
from localchat.messages import Context, Message


def chat_of(store, text):
    chat = store.create()
    store.add(chat.id, None, SavedMessage("user", text))
    return store.get(chat.id)


def test_branches_keep_their_own_continuations(store):
    chat = chat_of(store, "q")
    first = store.add(chat.id, chat.leaf, SavedMessage("assistant", "a1"))
    store.add(chat.id, first.id, SavedMessage("user", "follow-up"))
    second = store.add(chat.id, chat.leaf, SavedMessage("assistant", "a2"))
    assert [(m.content, m.siblings) for m in store.branch(chat.id)] == [
        ("q", (chat.leaf,)),
        ("a2", (first.id, second.id)),
    ]
    assert [m.content for m in store.switch(chat.id, first.id)] == ["q", "a1", "follow-up"]


def test_a_pin_reaches_the_request(store):
    chat = chat_of(store, "q")
    store.pin(chat.leaf)
    assert conversation(store.branch(chat.id), "s") == (Message("system", "s"), Message("user", "q", pinned=True))


def test_a_title_is_the_start_of_the_first_question(store):
    assert chat_of(store, "  two\nlines ").title == "two lines"
    assert chat_of(store, "word " * 40).title == "word " * 11 + "word…"


def test_the_start_of_an_id_is_enough_unless_it_is_shared(store):
    for chat_id in "abc0000001", "abd0000002":
        store.restore(Chat(chat_id, "", 0, 0), ())
    assert store.get("ABC").id == "abc0000001"
    for wrong, told in ("ab", "Several chats"), ("", "no chat"), ("%", "no chat"):
        with pytest.raises(ChatNotFoundError, match=told):
            store.get(wrong)


@pytest.mark.parametrize(
    ("text", "query", "found"),
    [
        ("The Café opens", "cafe", True),
        ("refactoring the parser", "pars refact", True),
        ("refactoring the parser", "parser lexer", False),
        ("red green blue", '"green red"', False),
        ("red green blue", '"green blue"', True),
        ("我喜欢北京的秋天", "北京", True),
        ("Привет, мир", "привет", True),
        ("launch 🚀 now", "🚀", True),
        ("this AND that", "AND", True),
        ("C++ and std::vector", "std::vector", True),
        ("plain words", "plain -", True),
    ],
)
def test_search(store, text, query, found):
    chat = store.create(title="x")
    store.add(chat.id, None, SavedMessage("user", text))
    assert [hit.snippet for hit in store.search(query)] == [text] * found


def test_any_text_is_saved_whole_and_is_a_valid_query(store):
    @given(st.text())
    def check(text):
        chat = chat_of(store, f"{text} needle")
        assert store.branch(chat.id)[0].content == f"{text} needle"
        assert chat.id in [hit.chat.id for hit in store.search("needle", 1000)]
        assert len(store.search(text, 1)) <= 1

    check()


def test_a_deleted_chat_leaves_no_trace(store):
    chat, kept = chat_of(store, "zanzibar secret"), chat_of(store, "other")
    store.remember_prompt("zanzibar secret", chat.id)
    store.save_draft(chat.id, "zanzibar draft")
    config.disk_cache_folder(chat.id).mkdir(parents=True)
    store.delete(chat.id)
    assert store.chats() == [kept] and not config.disk_cache_folder(chat.id).exists()
    assert not any(b"zanzibar" in file.read_bytes() for file in database_path().parent.iterdir())


def test_the_database_is_private(home):
    with ChatStore() as store:
        chat_of(store, "q")
        assert {file.stat().st_mode & 0o77 for file in database_path().parent.iterdir()} == {0}


@given(st.sets(st.integers(0, 40)))
def test_stats_keep_which_messages_were_dropped(dropped):
    context = Context(512, dropped=tuple(sorted(dropped)))
    assert Stats.of(context).context == context
