import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from localchat.errors import ContextLengthError
from localchat.messages import Image, Message, Source
from localchat.prompt.corpus import CorpusCache
from localchat.prompt.excerpt import GAP
from localchat.prompt.fit import Policy, fit
from localchat.prompt.images import before_tile, is_placeholder, placeholders
from localchat.prompt.prefix import as_text
from localchat.prompt.recall import Search
from tests.prompt.test_fit import CALL, Sizer, chats, fitted, prose, turns


def image(tokens, number=0, at=0):
    return Image(f"{number:064x}", tokens, 1, at=at)


def question(*images, text="What is this?"):
    return Message("user", text, images=images)


@settings(max_examples=150)
@given(chats(), st.data(), st.integers(256, 3000), st.sampled_from(["auto", "middle"]), st.booleans())
def test_any_chat_with_images_fits_and_every_image_that_left_is_counted(chat, data, window, mode, ours):
    sizes = st.lists(st.integers(4, window // 3), max_size=5)
    messages = [
        structs.replace(one, images=tuple(image(size, 10 * n + k) for k, size in enumerate(data.draw(sizes))))
        if one.role in ("user", "tool")
        else one
        for n, one in enumerate(chat[0])
    ]
    kept, context = fit(messages, Sizer(), Policy(window, mode, runs_tools=ours))
    before, after = ([one for message in some for one in message.images] for some in (messages, kept))
    assert context.prompt_tokens == Sizer().size(kept) < window
    assert after == [one for one in before if one in after]
    assert context.dropped_images == len(before) - len(after)
    if messages[-1].role == "user":
        assert kept[-1].content.endswith(chat[1])
        assert bool(kept[-1].images) == bool(messages[-1].images)


def test_an_old_image_leaves_with_its_turn_and_the_notice_says_so():
    kept, context = fitted(question(image(300)), Message("assistant", "A cat."), *turns(6), question())
    assert not any(message.images for message in kept)
    assert context.describe().endswith(" characters and 1 image left out).")


def test_a_question_keeps_its_first_images():
    pages = [image(200, number) for number in range(9)]
    kept, context = fitted(question(*pages))
    assert kept == [question(*pages[:4])]
    assert context.cut
    assert context.describe() == "To fit the 1,024-token context window, left out 5 images."


def test_a_long_text_is_cut_before_the_only_image_goes():
    kept, context = fitted(question(image(800), text=f"{prose(0, 3000)}\n\nWhat is this?"))
    assert (len(kept[0].images), context.shortened, context.dropped_images) == (1, (0,), 0)


def test_a_long_answer_does_not_cost_the_follow_up_its_image():
    kept, context = fitted(question(image(450)), Message("assistant", prose(0, 400)), question())
    assert (len(kept[0].images), context.shortened) == (1, (1,))


def test_a_question_is_never_answered_without_any_of_its_images():
    with pytest.raises(ContextLengthError, match=r"The image takes 1,100 tokens.*1,024.*larger --window"):
        fitted(question(image(1100)))


def shown(message):
    return "".join(part if isinstance(part, str) else "«»" for part in message.parts())


def test_images_keep_their_places_in_a_shortened_text():
    text = f"Look: {prose(0, 3000)} Last scan:\n\nWhat is this?"
    places = 5, len(text) // 2, text.index("\n\n")
    kept, _ = fitted(question(*(image(50, at, at) for at in places), text=text), mode="middle")
    assert shown(kept[0]).startswith("Look:«» ")
    assert f"{GAP}«»" in shown(kept[0])
    assert shown(kept[0]).endswith(" Last scan:«»\n\nWhat is this?")


def test_images_keep_their_places_beside_quotes():
    asked = question(image(50, 0), image(50, 1, at=19), text="Is that cat bigger than the dog?")
    search = Search(CorpusCache(), passages=(Source("pets.txt", "line 1", "The cat is bigger than the dog."),))
    [kept], _ = fit([asked], Sizer(), Policy(1024), search)
    assert shown(kept).startswith("«»Quotes")
    assert shown(kept).endswith("Is that cat bigger «»than the dog?")


@pytest.mark.parametrize(("window", "sizes"), [(4096, [1000] * 2), (2048, [1150]), (8192, [2048] * 3)])
def test_a_tools_short_text_is_not_cut_for_the_sake_of_its_large_images(window, sizes):
    result = Message("tool", prose(0, 300), (), CALL.id, images=tuple(map(image, sizes)))
    messages = question(), Message("assistant", "", (CALL,)), result
    assert fitted(*messages, window=window, runs_tools=True).messages == list(messages)


def test_a_length_inside_a_tile_goes_back_to_its_start():
    tokens = [7, *placeholders("a", 3), *placeholders("b", 2), 8]
    assert [before_tile(tokens, length) for length in range(8)] == [0, 1, 1, 1, 4, 4, 6, 7]
    assert [is_placeholder(token) for token in (*tokens, 262_143)] == [False, *[True] * 5, False, False]
    assert len(as_text(placeholders("c", 4096))) == 4096
