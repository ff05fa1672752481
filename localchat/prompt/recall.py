"""Searching a chat for what its last question asks about, in the text that the model sees and the text that it lost."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from localchat.messages import Compare, Compared, Message, Source
from localchat.prompt.corpus import Corpus, CorpusCache
from localchat.prompt.passages import Span, sentences
from localchat.prompt.question import LONG, text_parts
from localchat.prompt.ranking import Meaning, rank, words_suffice
from localchat.prompt.words import word_scores

MAX_EMBEDDED_CHARS = 4_000_000  # of a chat, the newest first: minutes of work. More is for an index

Comparer = Callable[[Compare], Compared]


class Search(NamedTuple):
    """What fitting is handed to recall with."""

    corpora: CorpusCache
    compare: Comparer | None = None  # without it, words alone count
    passages: Sequence[Source] = ()  # found in indexes, the best first


class Passage(NamedTuple):
    message: int  # its index
    span: Span
    score: float = 0  # the best has 1


class _Part(NamedTuple):
    message: int
    start: int
    text: str


def find_passages(query: str, messages: Sequence[Message], asking: int, search: Search) -> list[Passage]:
    """The most wanted first, among the messages before the one at `asking` and any text that comes with that one.

    With no query, the text is only indexed and embedded, for the question to come.
    """
    parts = _parts(messages, asking)
    corpus = search.corpora([part.text for part in parts])
    words = word_scores(query, corpus.words)
    meaning = _meaning(query, not words_suffice(words), parts, corpus, search.compare) if search.compare else None
    found = []
    for hit in rank(words, meaning) if query else ():
        index, start, end = corpus.spans[hit.passage].tolist()
        message, offset, _ = parts[index]
        found.append(Passage(message, (offset + start, offset + end), hit.score))
    return found


def _parts(messages: Sequence[Message], asking: int) -> list[_Part]:
    parts = []
    for index, message in enumerate(messages[: asking + 1]):
        text = message.content
        if len(text) >= LONG and message.role != "system":
            spans = text_parts(text)
            parts += [_Part(index, a, text[a:b]) for a, b in (spans[1:2] if index == asking else spans) if a < b]
        elif index < asking and message.role != "system":
            parts.append(_Part(index, 0, text))
    return parts


def _meaning(query: str, is_needed: bool, parts: list[_Part], corpus: Corpus, compare: Comparer) -> Meaning | None:
    embedded, room = [], MAX_EMBEDDED_CHARS
    for index in reversed(range(len(parts))):
        if (size := len(parts[index].text) + 100) <= room:  # a tiny message costs a vector too
            embedded.append(index)
            room -= size
    chosen = np.flatnonzero(np.isin(corpus.spans[:, 0], embedded))
    texts, owners = sentences([parts[index].text[start:end] for index, start, end in corpus.spans[chosen].tolist()])
    if not texts or not (compared := compare(Compare(query, texts, is_needed))).cosines:
        return None
    others = np.setdiff1d(np.arange(len(corpus.spans)), chosen)  # which count as not embedded yet
    cosines = np.concatenate([np.frombuffer(compared.cosines, np.float32), np.full(len(others), np.nan, np.float32)])
    return Meaning(cosines, np.concatenate([chosen[owners], others]), compared.small_talk)
