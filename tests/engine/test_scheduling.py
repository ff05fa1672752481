import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from localchat.engine.drafting.drafter import Drafter
from localchat.engine.drafting.lookup import NgramLookup
from localchat.engine.protocol import Cancel
from localchat.engine.selftest import step_costs
from localchat.messages import Done, Progress
from tests.engines import chat, words


def test_concurrent_requests_share_steps(scripted_engine):
    engine = scripted_engine({"speculate": False})
    replies = engine.together(*(chat(f"say:{words(n, 8)}") for n in range(16)))
    assert [reply.text for reply in replies] == [words(n, 8) for n in range(16)]
    assert max(map(len, engine.backend.steps)) == 16


def test_a_common_prefix_is_prefilled_once(scripted_engine):
    system = words(0, 100)
    replies = scripted_engine().together(*(chat(f"say:{n}", system=system) for n in range(5)))
    assert sum(reply.read for reply in replies) < len(system) + 5 * 40


def test_a_long_prompt_is_prefilled_between_the_tokens_of_others(scripted_engine):
    engine = scripted_engine({"speculate": False})
    short, long = engine.submit(chat(f"say:{words(1, 3)}")), engine.submit(chat(words(2, 400)))
    engine.run_until(lambda: short.of(Done))
    assert 0 < long.of(Progress)[-1].done < 2400


def test_a_person_goes_before_a_batch_and_a_background_prefill(scripted_engine):
    engine = scripted_engine()
    others = [engine.submit(chat(words(1, 300), origin="batch")), engine.submit(chat(words(2, 300), prefill_only=True))]
    engine.run_until(lambda: others[0].of(Progress))
    before = len(engine.backend.steps)
    assert engine.ask("say:now").text == "now"
    assert sum(len(step.tokens) for steps in engine.backend.steps[before:] for step in steps) < 50
    engine.run_until(lambda: all(reply.of(Done) for reply in others))
    assert others[0].text.endswith(words(1, 300)[-60:])


def test_a_cancelled_request_takes_no_further_step_and_its_prefill_is_kept(scripted_engine):
    engine = scripted_engine()
    reply = engine.submit(chat(words(1, 400)))
    engine.run_until(lambda: reply.of(Progress) and reply.of(Progress)[-1].done > 500)
    engine.engine.inbox.put(Cancel(reply.id))
    events = len(reply)
    again = engine.ask(words(1, 400))
    assert len(reply) == events
    assert again.done.usage.cached_tokens > 500


def test_the_api_server_never_reuses_the_users_cache(scripted_engine):
    engine = scripted_engine()
    engine.ask(words(1, 50))
    assert engine.ask(words(1, 50), origin="api").done.usage.cached_tokens == 0
    assert engine.ask(words(1, 50), origin="api").read <= 1


@pytest.mark.parametrize("can_rewind", [True, False])
def test_a_crowd_too_large_for_the_window_all_get_their_own_answers(scripted_engine, can_rewind):
    engine = scripted_engine(window=512, can_rewind=can_rewind)

    @given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 99), st.integers(1, 22)), min_size=1, max_size=9))
    def check(asks):
        answers = [words(seed, size) for _, seed, size in asks]
        origins = ["user", "api", "batch", "api"]
        requests = [chat(f"say:{words(s, n)}", system=words(k, 8), origin=origins[k]) for k, s, n in asks]
        assert [reply.text for reply in engine.together(*requests)] == answers

    check()


@pytest.mark.parametrize("can_rewind", [True, False])
def test_speculative_decoding_saves_steps_on_repeated_text(scripted_engine, can_rewind):
    engine, text = scripted_engine(can_rewind=can_rewind), words(1, 40)
    edited = text.replace(text[100:105], "CHANGED")
    engine.backend.steps.clear()
    scripted_engine(can_rewind=can_rewind, replies={text: edited})
    assert engine.ask(text).text == edited
    assert len(engine.backend.steps) < len(edited) / 4


_TILED_COSTS = step_costs([0.030, 0.045, 0.063, 0.160])


def looking_up(tokens, costs):
    return Drafter([NgramLookup(tokens)], costs, None)


def test_drafting_stops_where_it_is_wrong_or_costly():
    rng = random.Random(0)
    cheap, dear = looking_up([], [1 + n / 5 for n in range(32)]), looking_up([], [1 + n for n in range(32)])
    drafted = 0
    for step in range(600):
        cheap.add(rng.randrange(12))
        dear.add(step % 20)
        drafted += len(cheap.draft(None, 31)) + len(dear.draft(None, 31))
    assert drafted < 20


def test_drafting_resumes_two_tokens_after_a_small_edit():
    drafter = looking_up([*range(100), 11, 12, 999], [1 + n / 3 for n in range(32)])
    for token in [*range(10), 500, 11, 12]:
        drafter.add(token)
    assert drafter.draft(None, 3) == [13, 14, 15]


@pytest.mark.parametrize(("earlier", "drafted"), [([90, 91], True), ([7, 8, 9], False)], ids=["a line", "a reply"])
def test_drafting_starts_at_once_only_when_a_reply_opens_as_a_line_of_the_prompt(earlier, drafted):
    newline, reply_opener = 10, [7, 8, 9]
    drafter = looking_up([5, 6, *earlier, newline, *range(20, 60), 5, 6, *reply_opener, newline], _TILED_COSTS)
    drafter.add(20)
    assert drafter.draft(None, 63) == [21, 22, 23] * drafted


def test_a_long_copy_is_checked_in_whole_tiles():
    drafter, sizes, written = looking_up(range(1000), _TILED_COSTS), [], 0
    while written < 300:
        sizes.append(1 + len(drafter.draft(None, 63)))
        for token in range(written, written := written + sizes[-1]):
            drafter.add(token)
    assert sizes[-2:] == [64, 64]
    assert all(size <= 2 or size % 4 == 0 for size in sizes)
