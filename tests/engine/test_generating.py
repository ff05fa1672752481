import json

import pytest

from localchat.errors import ModelError, UsageError
from localchat.messages import Notice, Progress, Request, Text
from tests.engines import Engine, chat
from tests.scripted import TEMPLATE, scripted_model

OPENS_THINKING = TEMPLATE.replace("assistant\n{% endif %}", "assistant\n<think>{% endif %}{# </think> #}")


def test_characters_split_over_tokens_stream_whole(scripted_engine):
    reply = scripted_engine().ask("say:a🙂你好é")
    assert [event.text for event in reply.of(Text)] == ["a", "🙂", "你", "好", "é"]


@pytest.mark.parametrize(
    ("said", "shown", "stop"), [("red green blue", "red ", "green"), ("red grey gre", "red grey gre", None)]
)
def test_no_part_of_a_stop_is_streamed_and_held_text_is_released(scripted_engine, said, shown, stop):
    reply = scripted_engine(added=["red", " gre", "en blue"]).ask(f"say:{said}", stop=("green",))
    assert (reply.text, reply.done.stop, reply.done.finish_reason) == (shown, stop, "stop")


@pytest.mark.parametrize("end", ["<|endoftext|>", "<|im_end|>"])
def test_the_end_token_of_config_or_tokenizer_ends_the_reply(scripted_engine, end):
    assert scripted_engine(replies={"go": f"one{end}two"}).ask("go").text == "one"


@pytest.mark.parametrize("limit", [1, 2, 7, 40])
def test_the_token_limit_is_exact_even_while_guessing(scripted_engine, limit):
    reply = scripted_engine().ask("say:" + "abcdefghij" * 9, max_tokens=limit)
    assert (reply.done.finish_reason, reply.done.usage.completion_tokens, len(reply.text)) == ("length", limit, limit)


def test_a_template_that_opens_the_thought(scripted_engine):
    engine = scripted_engine(template=OPENS_THINKING, preamble="<think>", replies={"sum": "hm</think>4"})
    reply = engine.ask("sum", think=True)
    assert (reply.reasoning, reply.text) == ("hm", "4")


def test_a_budget_closes_endless_thinking_and_an_answer_follows(scripted_engine):
    reply = scripted_engine(replies={"sum": "<think>" + "x" * 500 + "!"}).ask("sum", think_budget=20, max_tokens=60)
    assert 10 <= len(reply.reasoning.strip()) <= 20
    assert reply.text
    assert 20 <= reply.done.usage.reasoning_tokens < 40


@pytest.mark.parametrize("thought", ["hm", "x" * 500], ids=["ends the reply", "outlasts the budget"])
def test_a_schema_holds_after_reasoning_that_the_model_never_closes(scripted_engine, thought):
    engine = scripted_engine(template=OPENS_THINKING, preamble="<think>", replies={"sum": thought})
    reply = engine.ask("sum", think=True, think_budget=20, schema={"const": 4})
    assert reply.reasoning.startswith(thought[:2]) and (reply.text, reply.done.finish_reason) == ("4", "stop")


def test_a_long_prompt_is_read_in_chunks_with_progress(scripted_engine):
    engine = scripted_engine()
    reply = engine.ask("word " * 200)
    done = [event.done for event in reply.of(Progress) if event.unit == "tokens"]
    assert done == sorted(done)
    assert len(done) >= 1000 // 128
    assert max(len(step.tokens) for steps in engine.backend.steps for step in steps) <= 128


def test_a_plain_prompt_gets_no_template(scripted_engine):
    [reply] = scripted_engine().together(Request(prompt="count 456"))
    assert reply.text == "789"


def test_logit_bias_outside_the_vocabulary_is_refused(scripted_engine):
    with pytest.raises(UsageError, match="token ids from 0"):
        scripted_engine().submit(chat("hi", logit_bias={10**6: 1}))


def test_nan_is_caught_before_ready_and_the_fallback_is_announced(scripted_engine):
    engine = scripted_engine(fault="nan")
    [notice] = [event.text for event in engine.notices if isinstance(event, Notice)]
    assert "failed on mps" in notice
    assert "Trying cpu" in notice
    assert engine.ask("hi").done.engine.device == "cpu"


def test_a_device_that_was_asked_for_has_no_fallback(scripted_engine):
    with pytest.raises(ModelError, match="not numbers"):
        scripted_engine({"device": "mps"}, fault="nan")


def test_sampling_defaults_to_the_models_own(scripted_engine, tmp_path):
    model = scripted_model(tmp_path / "wild")
    (tmp_path / "wild" / "generation_config.json").write_text(json.dumps({"temperature": 100, "do_sample": True}))
    engine = Engine(model)
    [own] = engine.together(Request(chat("say:calm words").messages, max_tokens=10))
    assert own.text != "calm words"
    assert engine.ask("say:calm words").text == "calm words"
