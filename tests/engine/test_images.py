"""Images in the generation loop, on a scripted model that reads each as its size."""

import pytest
from msgspec import structs

from localchat.backends.vision import Tile
from localchat.config import disk_cache_folder
from localchat.engine.protocol import Cancel
from localchat.errors import InputError, UsageError
from localchat.messages import Done, Failure, Message, Progress, Request, Sampling, SavedChat, ToolCall
from localchat.prompt import images as prompt_images
from tests.engines import GREEDY, chat, words
from tests.pictures import image
from tests.scripted import IMAGE_TOKENS, TEMPLATE

CAT, DOG = image("cat", (30, 20)), image("dog", (40, 20))
SAVED = SavedChat("0123456789", 0, 2**30)
PARTS_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}parts:{% for part in message.content %}"
    "{{ '<|endoftext|>' if part.type == 'image' else part.text }}{% endfor %}{% endif %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def about(images, *texts, **fields):
    """A chat whose first question has these images."""
    request = chat(*texts, **fields)
    at = int(request.messages[0].role == "system")
    messages = list(request.messages)
    messages[at] = structs.replace(messages[at], images=tuple(images))
    return structs.replace(request, messages=tuple(messages))


def ask(engine, *arguments, **fields):
    return engine.together(about(*arguments, **fields))[0]


@pytest.fixture(params=[True, False], ids=["rewinds", "checkpoints"])
def engine(scripted_engine, request):
    return scripted_engine(sees=True, can_rewind=request.param)


def test_images_stand_where_they_were_put(engine):
    reply = ask(engine, [structs.replace(CAT, at=2), structs.replace(DOG, at=7)], "Is like ?")
    assert reply.text == "You said: Is[30x20] like[40x20] ?"
    assert "looking at the image" in [event.phase for event in reply.of(Progress)]
    assert reply.done.timings.why == ("encoded 2 images",)


def test_a_template_that_takes_image_parts_is_given_them(scripted_engine):
    engine = scripted_engine(sees=True, template=PARTS_TEMPLATE)
    reply = ask(engine, [CAT, structs.replace(DOG, at=3)], "and?")
    assert reply.text == "You said: parts:[30x20]and[40x20]?"
    steps = engine.watch()
    ask(engine, [structs.replace(CAT, at=13)], "<|endoftext|>")  # as text, it is no place for the image
    assert steps[0].tokens[-13:] == engine.backend.text.tokenizer.encode_text("<|endoftext|>")


def test_a_template_that_frames_each_part_is_given_plain_text(scripted_engine):
    framed = PARTS_TEMPLATE.replace("else part.text", "else '<|im_start|>' + part.text + '<|im_end|>'")
    reply = ask(scripted_engine(sees=True, template=framed), [CAT, structs.replace(DOG, at=1)], "?")
    assert reply.text == "You said: [30x20]?[40x20]"


def test_an_image_that_the_template_leaves_out_is_an_error(scripted_engine):
    engine = scripted_engine(sees=True, template=TEMPLATE.replace("in messages", "in messages[-1:]"))
    with pytest.raises(UsageError, match="leaves out a user message that has an image"):
        ask(engine, [CAT], "Look.", "Yes.", "What was it?")


def test_a_tools_result_may_have_an_image(scripted_engine):
    call = ToolCall("1", "screenshot", "{}")
    messages = Message("user", "Look"), Message("assistant", "", (call,)), Message("tool", "!", (), "1", images=(CAT,))
    assert "[30x20]!" in scripted_engine(sees=True).together(Request(messages, sampling=GREEDY))[0].text


def test_an_image_is_encoded_once_through_follow_ups_retries_and_changes(engine):
    first = ask(engine, [CAT], "What is it?")
    assert ask(engine, [CAT], "What is it?", first.text, "Sure?").read < IMAGE_TOKENS
    assert ask(engine, [CAT], "What is it?").text == first.text
    assert ask(engine, [CAT], "And now?", system="Be brief.").text == "You said: [30x20]And now?"
    assert engine.backend.encoder.encoded == [(30, 20)]


@pytest.mark.parametrize("system", [None, "A new system prompt voids the KV cache."])
def test_nor_again_after_a_restart(scripted_engine, system):
    first = ask(scripted_engine(sees=True), [CAT], "What is it?", chat=SAVED)
    engine = scripted_engine()
    again = ask(engine, [CAT], "What is it?", chat=SAVED, system=system)
    assert (again.text, engine.backend.encoder.encoded) == (first.text, [])


def test_damaged_embeddings_are_only_a_miss(scripted_engine):
    ask(scripted_engine(sees=True), [CAT], "What is it?", chat=SAVED)
    [file] = disk_cache_folder(SAVED.id).glob("*.image")
    whole = file.read_bytes()
    file.write_bytes(whole[:-4] + b"\1\2\3\4")
    assert ask(scripted_engine(), [CAT], "Well?", chat=SAVED, system="Hm.").text == "You said: [30x20]Well?"
    assert file.read_bytes() == whole


def test_the_api_server_neither_shares_nor_stores_embeddings(engine):
    ask(engine, [CAT], "What is it?")
    ask(engine, [CAT], "What is it?", origin="api", chat=SAVED)
    assert len(engine.backend.encoder.encoded) == 2
    assert not list(disk_cache_folder().glob("*/*"))


def test_two_images_share_nothing_even_if_most_of_their_ids_do(engine, monkeypatch):
    def alike(key, count):
        return [*prompt_images.placeholders("the same", count)[:-1], prompt_images.placeholders(key, count)[-1]]

    monkeypatch.setattr("localchat.engine.images.placeholders", alike)
    replies = [ask(engine, [one], "?") for one in (CAT, DOG, image("cow", (30, 20)))]
    assert [reply.text for reply in replies] == ["You said: [30x20]?", "You said: [40x20]?", "You said: [30x20]?"]
    assert all(reply.read > IMAGE_TOKENS for reply in replies)
    assert len(engine.backend.encoder.encoded) == 3


def test_a_request_cancelled_inside_a_tile_starts_that_tile_again(engine):
    engine.backend.encoder.tile = Tile(300, 300)
    steps, reply = engine.watch(), engine.submit(about([CAT], "What is it?"))
    engine.run_until(lambda: any(step.image for step in steps) and not engine.engine.inbox.put(Cancel(reply.id)))
    assert ask(engine, [CAT], "What is it?").text == "You said: [30x20]What is it?"
    assert [step.image.start for step in steps if step.image] == [0, 0, 128, 256]
    assert len(engine.backend.encoder.encoded) == 1


def test_a_tile_that_is_not_causal_comes_in_one_step_even_beside_a_reply(engine):
    engine.backend.encoder.tile = Tile(512, 512, is_causal=False)
    sizes, run = [], engine.backend.run
    engine.backend.run = lambda steps: sizes.append([len(step.tokens) for step in steps]) or run(steps)
    other, reply = engine.together(chat(f"say:{words(0, 9)}"), about([CAT], "?"))
    assert (other.text, reply.text) == (words(0, 9), "You said: [30x20]?")
    assert [512] in sizes


def test_placeholders_are_neither_penalized_nor_drafted(engine):
    request = about([structs.replace(CAT, at=14)], "say:abc abc ab", sampling=Sampling(0, repetition_penalty=1.1))
    assert engine.together(request)[0].text == "abc abc ab[30x20]"


def test_when_the_window_is_full_an_image_is_shifted_out_whole(scripted_engine):
    engine, messages = scripted_engine({"window": 512}, sees=True), []
    for number in range(8):
        messages.append(Message("user", "?", images=(image(size=(10 + number, 10)),)))
        [reply] = engine.together(Request(tuple(messages), sampling=GREEDY))
        messages.append(Message("assistant", reply.text))
        assert reply.text == f"You said: [{10 + number}x10]?"
        assert reply.read < 2 * IMAGE_TOKENS
    held = [token for tokens in engine.backend.held.values() for token in tokens if token < 0]
    assert len(held) == (8 - reply.done.context.dropped_images) * IMAGE_TOKENS < 8 * IMAGE_TOKENS


def test_an_image_that_cannot_be_encoded_ends_only_its_request(engine):
    broken, other = engine.together(about([structs.replace(CAT, data=b"?")], "?"), chat("say:fine"))
    assert broken.of(Failure)[0].cause.startswith("The image could not be encoded") and not broken.of(Done)
    assert other.text == "fine"
    assert ask(engine, [DOG], "?").text == "You said: [40x20]?"


def test_a_text_model_refuses(scripted_engine):
    with pytest.raises(InputError, match="cannot see"):
        ask(scripted_engine(), [CAT], "What is it?")
