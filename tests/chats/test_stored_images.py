import pytest
from msgspec import structs

from localchat.chats.records import SavedMessage
from localchat.chats.store import database_path
from localchat.errors import StorageError
from tests.pictures import image

ONE, TWO = image("1", name="one.png"), image("2", name="two.png", at=3)


def ask(store, *images):
    chat = store.create()
    return chat, store.add(chat.id, None, SavedMessage("user", "", images=images))


def copies_on_disk(wanted):
    return sum(path.read_bytes().count(wanted.data[100:200]) for path in database_path().parent.glob("chats.db*"))


def test_an_image_is_stored_once_and_goes_with_the_last_message_that_has_it(store):
    (first, question), (second, _) = ask(store, ONE, TWO, ONE), ask(store, ONE)
    assert question.images == tuple(structs.replace(each, data=b"") for each in (ONE, TWO, ONE))
    assert store.messages(first.id) == [question] and store.get(first.id).title == "one.png, two.png"
    assert store.image_data(TWO.digest) == TWO.data
    store.delete(first.id)
    assert store.image_data(ONE.digest) == ONE.data and (copies_on_disk(ONE), copies_on_disk(TWO)) == (1, 0)
    store.delete(second.id)
    assert copies_on_disk(ONE) == 0
    with pytest.raises(StorageError, match="no longer"):
        store.image_data(ONE.digest)


def test_a_message_may_name_a_stored_image_without_its_data(store):
    first, question = ask(store, ONE)
    second, _ = ask(store, *question.images)
    store.delete(first.id)
    assert store.image_data(ONE.digest) == ONE.data
    with pytest.raises(StorageError, match="no longer"):
        store.add(second.id, None, SavedMessage("user", images=(structs.replace(TWO, data=b""),)))
    assert len(store.messages(second.id)) == 1


def test_an_update_keeps_the_images_that_the_message_still_has(store):
    _, question = ask(store, ONE, TWO)
    store.update(structs.replace(question, images=question.images[1:]))
    assert store.image_data(TWO.digest) == TWO.data
    with pytest.raises(StorageError):
        store.image_data(ONE.digest)


def test_a_search_finds_an_images_name(store):
    chat = store.create(title="Untitled")
    question = store.add(chat.id, None, SavedMessage("user", "What?", images=(ONE,)))
    assert [(hit.message_id, hit.snippet) for hit in store.search("one.png")] == [(question.id, "What? one.png")]
