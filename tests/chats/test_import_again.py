"""Importing a chat of another app that is already saved."""

import json

import pytest

from localchat.chats.export import as_json
from localchat.chats.importing.parsing import parse_chats
from localchat.chats.importing.saving import save_chats, summary
from localchat.chats.records import SavedMessage
from tests.chats.exports import NOON, bring, chatgpt, gpt, sample, texts

FIRST = [gpt("user", "Q"), gpt("assistant", "A")]
GROWN = chatgpt(*FIRST, gpt("user", "More"), gpt("assistant", "B"), update_time=NOON + 60)


def adds_nothing(store, export):
    before = as_json(store, store.chats())
    saved, _ = bring(store, export)
    return summary(saved) == "Imported 0 chats; skipped 1 already saved." and as_json(store, store.chats()) == before


@pytest.mark.parametrize("app", ["chatgpt", "claude", "open-webui"])
def test_a_second_import_adds_nothing_even_after_the_chat_went_on_here(store, app):
    [(chat, _, _)], _ = bring(store, sample(app))
    assert adds_nothing(store, sample(app))
    store.add(chat.id, chat.leaf, SavedMessage("user", "Mine"))
    store.rename(chat.id, "Renamed")
    assert adds_nothing(store, sample(app))


def test_chats_that_only_share_an_id_stay_apart(store):
    other = [sample("chatgpt")[0] | {"create_time": NOON + 99}]
    bring(store, sample("chatgpt") + sample("claude") + sample("open-webui") + other)
    assert len(store.chats()) == 4


def test_a_later_export_extends_the_chat_and_an_earlier_one_changes_nothing(store):
    bring(store, chatgpt(*FIRST))
    saved, _ = bring(store, GROWN)
    [chat] = store.chats()
    assert summary(saved) == "Imported 0 chats; added 2 messages to 1 saved chat."
    assert (texts(store.branch(chat.id)), chat.updated) == (["Q", "A", "More", "B"], NOON + 60)
    assert adds_nothing(store, GROWN) and adds_nothing(store, chatgpt(*FIRST))


def test_a_chat_that_grew_in_both_places_keeps_both_and_stays_on_the_users_branch(store):
    [(chat, _, _)], _ = bring(store, chatgpt(*FIRST))
    store.add(chat.id, chat.leaf, SavedMessage("user", "Mine"))
    used = store.get(chat.id).updated
    bring(store, GROWN)
    branch = store.branch(chat.id)
    assert (texts(branch), store.get(chat.id).updated) == (["Q", "A", "Mine"], used) and adds_nothing(store, GROWN)
    assert texts(store.switch(chat.id, branch[-1].siblings[1])) == ["Q", "A", "More", "B"]


def test_a_changed_reply_and_a_repeated_one_are_branches(store):
    [(chat, _, _)], _ = bring(store, chatgpt(*FIRST))
    later = chatgpt(FIRST[0], gpt("assistant", "Fixed\ud83d"), gpt("assistant", "Fixed\ud83d"), parents={2: 0})
    bring(store, later)
    assert texts(store.messages(chat.id)) == ["Q", "A", "Fixed\ufffd", "Fixed\ufffd"] and adds_nothing(store, later)
    assert texts(store.branch(chat.id)) == ["Q", "Fixed\ufffd"]


def test_a_chat_with_no_id_and_no_times_is_still_known(store):
    export = chatgpt(*FIRST, id=None, create_time=None)
    bring(store, export)
    assert adds_nothing(store, export)


def test_an_import_that_was_stopped_is_finished_by_the_next(store):
    export = [chatgpt(*FIRST, id=number)[0] for number in range(250)]

    def stop(done):
        if done == 150:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save_chats(store, parse_chats(json.dumps(export), "in.json"), stop)
    assert summary(bring(store, export)[0]) == "Imported 150 chats; skipped 100 already saved."
