"""Passages, their words and their places, and which of them a question is given."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from localchat.documents.read import Document, compose
from localchat.messages import Compared, Message, Source
from localchat.prompt import corpus
from localchat.prompt.corpus import CorpusCache
from localchat.prompt.fit import Policy, fit
from localchat.prompt.locations import file_at, locations
from localchat.prompt.passages import PASSAGE_BYTES, passages, sentences
from localchat.prompt.question import search_query
from localchat.prompt.ranking import Meaning, rank, words_suffice
from localchat.prompt.recall import Search
from localchat.prompt.words import WordIndex, WordScores, word_scores
from tests.prompt.test_fit import FACT, QUESTION, Sizer, prose, turns

PIECES = ["word ", "Ein Satz. ", "\n", "\n\n", "船屋的门锁。", "x" * 300, "\n[Page 2]\n", "Привет! ", "\n</file>", "\0"]


def asked(question, *before, search=None, window=2048):
    return fit([*before, Message("user", question)], Sizer(), Policy(window), search)


def attached(name, text):
    return Message("user", f'<file name="{name}">\n{text}\n</file>\n\nSummarize this.'), Message("assistant", "Ok.")


@given(st.lists(st.sampled_from(PIECES), max_size=200).map("".join))
def test_passages_cover_a_text_and_sentences_lose_only_spaces(text):
    texts = [text[start:end] for start, end in passages(text)]
    assert "".join(texts) == text and all(0 < len(each) <= PASSAGE_BYTES for each in texts)
    assert "".join("".join(sentences(texts)[0]).split()) == "".join(text.split())
    assert len(word_scores("word 门锁", [WordIndex.of(texts)]).scores) == len(texts)


def test_a_passage_ends_with_a_sentence():
    text = prose(1, 3000)
    assert all(text[start:end].endswith(". ") for start, end in passages(text)[:-1])


@pytest.mark.parametrize(
    ("question", "wanted"),
    [
        ("Who painted it?", "She paints on Sundays."),
        ("Wo ist die Versicherung?", "Die Hausratversicherungspolice liegt im Flur."),
        ("Где лежат документы?", "Папка с документами на полке."),
        ("门锁密码是多少？", "船屋的门锁密码是48213。"),
        ("which cafe?", "We met at the CAFÉ."),
        ("What does parse_invoice do?", "def parseInvoice(text):"),
    ],
)
def test_words_match_in_their_other_forms(question, wanted):
    texts = ["Nothing of note happened here.", wanted, "Ничего нового сегодня.", "今天收到了普通货物。"]
    scores = word_scores(question, [WordIndex.of(texts)]).scores
    assert scores.argmax() == 1 and scores[1] > 2 * np.delete(scores, 1).max()


@pytest.mark.parametrize("message", ["thanks", "shorter, please", "OK!", "Go on", "What is the capital of Peru?"])
def test_nothing_is_quoted_if_nothing_is_relevant(message):
    told = [Message("user", f"Thanks! OK, go on, but shorter, please. {FACT}"), Message("assistant", "Noted.")]
    kept, context = asked(message, *told, *turns(60))
    assert (kept[-1].content, context.sources, context.dropped[0]) == (message, (), 0)


def test_the_answer_that_follows_the_words_of_its_question_comes_too():
    told = [
        Message("user", "Remind me, which pharmacy opens on Sundays?"),
        Message("assistant", "The one by the dock."),
    ]
    assert "by the dock" in asked("Which pharmacy opens on Sundays?", *told, *turns(60)).messages[-1].content


def test_a_follow_up_gets_a_real_share_of_the_window():
    text = " ".join(f"{prose(n, 300)} The boathouse has a door with the code {n}." for n in range(60))
    quotes = asked(QUESTION, *attached("a.txt", text), *turns(30)).messages[-1].content
    assert 2048 / 5 < Sizer().count(quotes) < 2048 / 3


@pytest.mark.parametrize(
    ("before", "location"),
    [
        ("", "lines 199-202"),
        ('A\n[Page 7]\n<file name="b">\nB\n</file>\n', "lines 204-207"),
        ("[Page 1]\nIntro\n[Page 7]\n", "page 7"),
        ("[Sheet: Door codes]\n", "sheet Door codes"),
    ],
)
def test_a_source_names_the_file_and_the_place(before, location):
    lines = [prose(n, 40) + "." for n in range(400)]
    lines[200] = FACT
    source = asked(QUESTION, *attached("notes/a.txt", before + "\n".join(lines))).context.sources[0]
    assert (source.name, source.location, source.message) == ("notes/a.txt", location, 0) and FACT in source.text


def test_a_file_in_an_attached_folder_is_named_with_it():
    files = "\n".join(f'<file name="{n}.txt">\n{FACT if n == 9 else prose(n, 400)}\n</file>' for n in range(30))
    source = asked(QUESTION, *attached("notes", files)).context.sources[0]
    assert (source.name, source.location, source.text) == ("notes/9.txt", "line 1", FACT)


def test_piped_text_after_a_file_counts_its_own_lines():
    message = compose([Document("a.txt", "A\nB"), Document("", f"C\n{FACT}")], QUESTION)
    name, start = file_at(message, at := message.index(FACT))
    assert (name, *locations(message, [(at, at + 5)], start)) == ("", "line 2")


def test_a_question_in_the_middle_of_a_message_is_searched_for():
    for tokens in 60, 150:
        assert QUESTION in search_query(f"Hello,\n\n{prose(1, 60)}. {QUESTION} {prose(2, tokens)}.\n\nBest wishes")


def test_passages_from_an_index_are_quoted_as_far_as_they_fit():
    found = [Source(f"/docs/{n}.pdf", "page 2", prose(n, 100)) for n in range(30)]
    kept, context = asked(QUESTION, search=Search(CorpusCache(), passages=found))
    assert not context.cut and 3 <= len(context.sources) < 8
    assert [source.name for source in context.sources] == [source.name for source in found[: len(context.sources)]]
    assert f'- 0.pdf, page 2: "{found[0].text}"' in kept[0].content and kept[0].content.endswith(QUESTION)


def test_an_attachment_is_indexed_once(monkeypatch):
    indexed, split = [], corpus.passages
    monkeypatch.setattr(corpus, "passages", lambda text: indexed.append(len(text)) or split(text))
    search, chat = Search(CorpusCache()), attached("a.txt", f"{prose(1, 20_000)} {FACT} {prose(2, 20_000)}")
    for count in range(3):
        assert FACT in asked(QUESTION, *chat, *turns(count), search=search).context.sources[0].text
    assert sum(size > 10_000 for size in indexed) == 1


@pytest.mark.parametrize(("others", "small_talk", "found"), [(0.7, 0.7, True), (np.nan, 0.7, True), (0.7, 0.95, False)])
def test_meaning_finds_a_passage_unless_the_message_is_nearer_to_small_talk(others, small_talk, found):
    def compare(question):
        cosines = np.array([0.85 if FACT in text else others for text in question.texts], np.float32)
        return Compared(cosines.tobytes(), small_talk)

    told = [Message("user", FACT), Message("assistant", "Noted.")]
    kept, _ = asked("Which digits open my shed?", *told, *turns(60), search=Search(CorpusCache(), compare))
    assert (FACT in kept[-1].content) == found


@pytest.mark.parametrize(("coverage", "suffices"), [(0.51, False), (0.75, True)])
def test_half_of_a_questions_words_are_no_reason_to_go_without_meaning(coverage, suffices):
    scores = np.array([0, coverage], np.float32)
    assert words_suffice(WordScores(scores, scores)) == suffices


def test_chance_words_and_copies_of_a_sentence_do_not_bury_a_paraphrase():
    scores, cosines = np.zeros(400, np.float32), np.random.default_rng(0).normal(0.7, 0.02, 400).astype(np.float32)
    scores[10:200:10], cosines[10:200:10] = 0.51, 0.76
    cosines[[250, 270, 290]], cosines[333] = 0.85, 0.83
    hits = rank(WordScores(scores, scores), Meaning(cosines, np.arange(400), small_talk=0.78))
    assert [hit.passage for hit in hits[3:5]] == [290, 333]
