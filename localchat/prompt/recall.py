"""Bringing back, as short quotes, what has left the context window and matches the new question."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from localchat.messages import Message
from localchat.prompt.excerpt import Count
from localchat.prompt.passages import Span, bm25, split
from localchat.prompt.question import without_questions

_HEADING = "Quotes from earlier in this chat:\n"
_MAX_QUOTES = 4
_CLEARLY_BETTER = 1.2  # times the best score in view
_LEAST_COVERAGE = 0.3  # of the question's words, by weight
_WEAKEST_QUOTE = 0.75  # of the best quote's score


class Passage(NamedTuple):
    message: int  # its index
    span: Span


class Recall(NamedTuple):
    text: str  # to stand before the question; empty if nothing matched
    indexes: tuple[int, ...]


def recall(
    question: str, messages: Sequence[Message], lost: Sequence[Passage], in_view: Sequence[str], room: int, count: Count
) -> Recall:
    """Quotes of at most `room` tokens, from the `lost` parts of `messages`."""
    passage_tokens = min(max(room // 3, 32), 100)
    passages: list[Passage] = []
    for index, (start, end) in lost:
        content = messages[index].content
        size = max(passage_tokens * len(content) // max(count(content), 1), 8)
        passages += (Passage(index, span) for span in split(content, size, start, end))
    # A question in view has the words of the same question asked again, but not its answer.
    seen = [text[a:b] for text in map(without_questions, in_view) for a, b in split(text, passage_tokens * 4)]
    scores, perfect = bm25(question, (*(_text(messages, passage) for passage in passages), *seen))
    best_in_view = max(scores[len(passages) :], default=0)
    del scores[len(passages) :]
    bar = max(best_in_view * _CLEARLY_BETTER, perfect * _LEAST_COVERAGE, max(scores, default=0) * _WEAKEST_QUOTE)
    good = [at for at, score in enumerate(scores) if score and score >= bar]
    # Of equal matches, what the model was told beats its own echo. Then the later wins: it may correct the earlier.
    good.sort(key=lambda at: (-scores[at], messages[passages[at].message].role == "assistant", -at))
    chosen: list[Passage] = []
    for passage in _with_answers(good[:_MAX_QUOTES], passages, messages):
        repeated = any(_text(messages, passage) == _text(messages, other) for other in chosen)
        if not repeated and count(_quote([*chosen, passage], messages)) <= room:
            chosen.append(passage)
    return Recall(_quote(chosen, messages) if chosen else "", tuple(sorted({passage.message for passage in chosen})))


def _with_answers(matches: list[int], passages: list[Passage], messages: Sequence[Message]) -> Iterator[Passage]:
    """A match that only asks, or introduces, brings the passage after it."""
    for at in matches:
        yield passages[at]
        if at + 1 < len(passages) and _text(messages, passages[at]).rstrip().endswith(("?", "？", ":")):
            yield passages[at + 1]


def _text(messages: Sequence[Message], passage: Passage) -> str:
    return messages[passage.message].content[slice(*passage.span)]


def _quote(passages: list[Passage], messages: Sequence[Message]) -> str:
    lines = [f'- {messages[p.message].role}: "{_text(messages, p).strip()}"\n' for p in sorted(passages)]
    return f"{_HEADING}{''.join(lines)}\n"
