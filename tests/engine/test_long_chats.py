import os
import shutil
import stat
import sys

import pytest

from localchat.config import disk_cache_folder
from localchat.messages import Context, Done, SavedChat
from tests.engines import chat, words

SAVED = SavedChat("abc", 0, 10**8)


def talk(engine, turns, **fields):
    texts, replies = [], []
    for turn in range(turns):
        texts.append(words(turn, 10))
        replies.append(engine.ask(*texts, system="Be brief.", **fields))
        texts.append(replies[-1].text)
    return texts, replies


def test_nothing_is_prefilled_twice_after_a_cut(scripted_engine):
    _, replies = talk(scripted_engine(window=1024), 25, truncation="middle")
    assert replies[-1].done.context.dropped
    assert max(reply.read for reply in replies[1:]) < 90


@pytest.mark.parametrize("how", [{"can_rewind": False}, {"options": {"shift": False}}])
def test_without_shifting_cuts_are_deep_rare_and_explained(scripted_engine, how):
    _, replies = talk(scripted_engine(window=2048, **how), 40, truncation="middle")
    rereads = [reply for reply in replies if reply.read > 150]
    assert 1 <= len(rereads) <= 5
    assert max(reply.read for reply in rereads) < 2048 * 0.4
    assert all("cannot shift" in reply.done.timings.why[0] for reply in rereads)


def test_a_background_prefill_takes_the_reprocessing_off_the_next_question(scripted_engine):
    engine, texts = scripted_engine(window=1024, can_rewind=False), []
    for turn in range(20):
        texts.append(words(turn, 10))
        reply = engine.ask(*texts, truncation="middle")
        assert reply.read < 90
        texts.append(reply.text)
        engine.ask(*texts, truncation="middle", prefill_only=True)
    assert reply.done.context.dropped


def test_a_changed_system_prompt_is_named_as_the_cause(scripted_engine):
    engine = scripted_engine()
    texts, _ = talk(engine, 4)
    [why] = engine.ask(*texts, "more", system="Be wordy.").done.timings.why
    assert why.startswith("processed")
    assert why.endswith("tokens again: the system prompt changed")


def test_a_shifted_cache_is_not_lent_to_a_chat_that_never_had_the_dropped_text(scripted_engine):
    engine = scripted_engine(window=1024)
    texts, replies = talk(engine, 12, truncation="middle")
    kept = texts[len(replies[-1].done.context.dropped) : -1]
    assert engine.ask(*kept, system="Be brief.").done.usage.cached_tokens < 40


def test_a_reply_goes_on_after_another_cut_while_old_turns_remain(scripted_engine):
    long = words(99, 80)
    engine = scripted_engine(window=1024, replies={"story": long, "epic": long * 4})
    texts, _ = talk(engine, 4)
    story = engine.ask(*texts, "story")
    assert (story.text, story.done.finish_reason) == (long, "stop")
    assert [context.cut for context in story.of(Context)] == [False, True]
    assert engine.ask(*texts, "epic").done.finish_reason == "length"


@pytest.mark.parametrize("can_rewind", [True, False])
def test_a_saved_chat_resumes_from_disk_after_a_restart(scripted_engine, can_rewind):
    texts, _ = talk(scripted_engine(window=1024, can_rewind=can_rewind), 4, chat=SAVED)
    assert scripted_engine().ask(*texts, "next", system="Be brief.", chat=SAVED).read < 70


@pytest.mark.skipif(sys.platform == "win32", reason="no file modes")
def test_only_the_user_can_read_the_disk_cache(scripted_engine):
    talk(scripted_engine(), 1, chat=SAVED)
    paths = [disk_cache_folder(), *disk_cache_folder().rglob("*")]
    assert len(paths) == 4
    assert not any(path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in paths)


@pytest.mark.parametrize("harm", ["state", "index", "weights"])
def test_a_damaged_or_stale_entry_is_only_a_miss(scripted_engine, tmp_path, harm):
    texts, _ = talk(scripted_engine(), 2, chat=SAVED)
    if harm == "weights":
        os.utime(tmp_path / "scripted" / "model.safetensors", (0, 0))
    else:
        [file] = disk_cache_folder().glob(f"*/*.{harm}")
        file.write_bytes(file.read_bytes()[:-9] + b"1" * 9)
    reply = scripted_engine().ask(*texts, "say:fine", system="Be brief.", chat=SAVED)
    assert (reply.text, reply.done.usage.cached_tokens) == ("fine", 0)


@pytest.mark.parametrize("fields", [{}, {"chat": SAVED, "origin": "api"}, {"chat": SavedChat("abc", 0, 0)}])
def test_unsaved_chats_the_api_server_and_a_cap_of_zero_write_nothing(scripted_engine, fields):
    talk(scripted_engine(), 2, **fields)
    assert not disk_cache_folder().exists()


def test_a_full_disk_costs_only_the_entry(scripted_engine, monkeypatch):
    def save(backend, sequence, path):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr("tests.scripted.ScriptedBackend.save", save)
    talk(scripted_engine(), 2, chat=SAVED)
    assert not list(disk_cache_folder(SAVED.id).iterdir())


def test_the_disk_cache_keeps_under_its_cap(scripted_engine):
    engine = scripted_engine()
    for number in range(6):
        engine.ask(words(number, 50), chat=SavedChat(f"c{number}", 0, 5000))
    assert 0 < sum(file.stat().st_size for file in disk_cache_folder().glob("*/*")) <= 5000
    assert list(disk_cache_folder("c5").iterdir())


def test_a_chat_deleted_while_in_memory_is_not_written_back(scripted_engine):
    engine = scripted_engine()
    reply = engine.submit(chat(words(1, 50), chat=SAVED))
    shutil.rmtree(disk_cache_folder(SAVED.id))
    engine.run_until(lambda: reply.text)
    assert not list(disk_cache_folder().iterdir())


@pytest.mark.parametrize("on_battery", [True, False])
def test_on_battery_nothing_is_prefilled_in_the_background(scripted_engine, monkeypatch, on_battery):
    monkeypatch.setattr("localchat.hardware.on_battery", lambda: on_battery)
    engine = scripted_engine()
    steps = engine.watch()
    assert engine.ask(words(1, 50), "yes", prefill_only=True).done
    assert bool(steps) != on_battery
    assert engine.ask("say:still answers").text == "still answers"


@pytest.mark.parametrize("can_rewind", [True, False])
def test_on_battery_the_chat_is_still_saved_to_disk(scripted_engine, monkeypatch, can_rewind):
    monkeypatch.setattr("localchat.hardware.on_battery", lambda: True)
    engine, question = scripted_engine(can_rewind=can_rewind), words(1, 50)
    reply, ahead = engine.submit(chat(question, chat=SAVED)), []

    def prefill_after_the_reply():
        if reply.of(Done) and not ahead:
            ahead.append(engine.submit(chat(question, reply.text, chat=SAVED, prefill_only=True)))
        return ahead and ahead[0].of(Done)

    engine.run_until(prefill_after_the_reply)
    assert scripted_engine().ask(question, reply.text, "next", chat=SAVED).done.usage.cached_tokens > 300
