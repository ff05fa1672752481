"""Choosing what to keep of one text that is too long."""

import bisect
import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from localchat.prompt.corpus import Corpus, CorpusCache
from localchat.prompt.passages import Span, split
from localchat.prompt.question import find_question, search_query, text_parts
from localchat.prompt.ranking import with_neighbours
from localchat.prompt.words import Scores, WordIndex, word_scores

Count = Callable[[str], int]

GAP = "\n[... cut ...]\n"  # no digits, which a small model may take for the answer
FAR_OVER = 1.25  # times the room: a text within this loses one stretch, and a longer one keeps passages
_MIN_TOKENS_FOR_PASSAGES = 96
_MATCH_SHARE = 0.7  # of the room between the two ends; the rest is an even spread
_WEAKEST_MATCH = 0.35  # of the best score
_MAX_CHARS_PER_TOKEN = 64
_SENTENCE_END = re.compile(r"[.!?](?=\s)|[\n。！？]")


class Excerpt(NamedTuple):
    text: str
    gaps: tuple[Span, ...]  # what was cut, in the original's characters

    def place(self, at: int) -> int:
        """Where a place in the original is now. One that was cut follows the mark of its gap."""
        return at + sum(len(GAP) - (min(end, at) - start) for start, end in self.gaps if start < at)


def two_ends(text: str, limit: int, count: Count) -> Excerpt:
    return _one_gap(text, _prefix_end(text, (limit - count(GAP)) // 2, count), limit, count)


def last_part(text: str, limit: int, count: Count) -> str:
    return text if count(text) <= limit else text[_suffix_start(text, limit, count) :]


def best_parts(text: str, limit: int, count: Count, corpora: CorpusCache, question: str | None = None) -> Excerpt:
    """The start, the end, and what best matches `question`, or else the question that the text itself asks.

    It goes by words alone. Vectors come and go, and an excerpt that changed with them would be processed again.
    """
    if limit < _MIN_TOKENS_FOR_PASSAGES:
        return two_ends(text, limit, count)
    tokens = count(text)
    head, tail = _ends(text, limit // 12, count)
    questions = [question] if question else []
    if question is None:
        found = find_question(text)
        questions = found.parts(text)
        head = max(head, min(found.head_end, _prefix_end(text, limit // 4, count)))
        tail = min(tail, max(found.tail_start, _suffix_start(text, limit // 2, count)))
    start, end = text_parts(text)[1]
    corpus = corpora([text[start:end]])
    spans = np.clip(corpus.spans[:, 1:] + start, head, max(tail, head))
    between = spans[:, 0] < spans[:, 1]
    queries = list(filter(None, map(search_query, questions)))
    scores = [_scores(query, corpus)[between] for query in queries]
    spans = spans[between]
    if tokens <= FAR_OVER * limit:
        gap = (tokens - limit + count(GAP)) * len(text) // tokens
        start = _least_relevant_gap(spans.tolist(), scores, gap, len(text) // 2) if len(spans) else head
        return _one_gap(text, start, limit, count)
    ends = [(0, head), (tail, len(text))]
    room = limit - sum(count(text[a:b]) for a, b in ends) - count(GAP)
    chosen = _choose(text, spans, scores, " ".join(queries), room, count)
    # Tokens can merge or split where passages meet, so the whole is counted too.
    while count((excerpt := _assemble(text, ends + chosen)).text) > limit and chosen:
        chosen.pop()
    return excerpt


def narrowed(text: str, span: Span, tokens: int, count: Count, question: str = "") -> Span:
    """The part of a passage that best matches `question`, or else its start, if the whole is over `tokens`."""
    if (size := count(text[slice(*span)])) <= tokens:
        return span
    parts = list(split(text, max((span[1] - span[0]) * tokens // size, 8), *span))
    if not question:
        return parts[0]
    return parts[word_scores(question, [WordIndex.of([text[start:end] for start, end in parts])]).scores.argmax()]


def _scores(query: str, corpus: Corpus) -> Scores:
    return with_neighbours(word_scores(query, corpus.words).scores)


def _ends(text: str, tokens: int, count: Count) -> Span:
    """Where the start ends and the end starts. Each may double to finish a sentence, whose half would match nothing."""
    head, tail = _prefix_end(text, tokens, count), _suffix_start(text, tokens, count)
    after = _SENTENCE_END.search(text, max(head - 1, 0), _prefix_end(text, 2 * tokens, count) + 1)
    before = [*_SENTENCE_END.finditer(text, _suffix_start(text, 2 * tokens, count), tail + 1)]
    return after.end() if after else head, before[-1].end() if before else tail


def _choose(
    text: str, spans: NDArray[np.int32], scores: list[Scores], question: str, room: int, count: Count
) -> list[Span]:
    """Passages that fit `room`, the most wanted first."""
    chosen: dict[int, Span] = {}
    used, gap = 0, count(GAP)

    def part(index: int, tokens: int, question: str = "") -> Span:
        return narrowed(text, (int(spans[index, 0]), int(spans[index, 1])), tokens, count, question)

    def take(index: int, span: Span, ceiling: float) -> bool:
        nonlocal used
        if index not in chosen and used + (cost := count(text[slice(*span)]) + gap) <= ceiling:
            used += cost
            chosen[index] = span
        return index in chosen

    for ranked in itertools.zip_longest(*map(_matches, scores)):
        wanted = (index for index in ranked if index is not None)
        if not all(take(index, part(index, room // 3, question), room * _MATCH_SHARE) for index in wanted):
            break
    tokens = min(max(room // 8, 32), 128)
    sample = _evenly(len(spans), 8)
    typical = sum(count(text[slice(*part(index, tokens))]) + gap for index in sample) / max(len(sample), 1)
    for index in _evenly(len(spans), int((room - used) / max(typical, 1))):
        take(index, part(index, tokens), room)
    return list(chosen.values())


def _matches(scores: Scores) -> list[int]:
    """Best first."""
    good = np.flatnonzero(scores > scores.max(initial=0) * _WEAKEST_MATCH)
    # Multiples of the golden ratio scatter equal scores over the text, where their order would favour its start.
    return [int(index) for index in good[np.lexsort((good * 0.6180339887 % 1, -scores[good]))]]


def _evenly(length: int, number: int) -> list[int]:
    number = min(number, length)
    return [(2 * step + 1) * length // (2 * number) for step in range(number)]


def _least_relevant_gap(spans: list[list[int]], scores: list[Scores], size: int, middle: int) -> int:
    """Where to start a gap of `size` characters: over the weakest matches, and then nearest the middle."""
    starts = [start for start, _ in spans]
    merged = [max(column) for column in zip(*scores, strict=True)] or [0.0] * len(spans)

    def gap_cost(index: int) -> tuple[bool, float, int]:
        end = starts[index] + size
        covered = merged[index : bisect.bisect(starts, end + size // 4)]
        return end > spans[-1][1], max(covered), abs(end - size // 2 - middle)

    return starts[min(range(len(spans)), key=gap_cost)]


def _one_gap(text: str, start: int, limit: int, count: Count) -> Excerpt:
    start = min(start, _prefix_end(text, limit * 11 // 12 - count(GAP), count))
    room = limit - count(text[:start] + GAP)
    while True:
        end = max(_suffix_start(text, room, count), start + 1)
        excerpt = _assemble(text, [(0, start), (end, len(text))])
        over = count(excerpt.text) - limit
        if over <= 0 or room <= 0:
            return excerpt
        room -= over


def _assemble(text: str, kept: Sequence[Span]) -> Excerpt:
    parts, gaps, at = [], [], 0
    for start, end in sorted(kept):
        if start > at:
            parts.append(GAP)
            gaps.append((at, start))
        parts.append(text[max(start, at) : end])
        at = max(at, end)
    return Excerpt("".join(parts), tuple(gaps))


def _prefix_end(text: str, tokens: int, count: Count) -> int:
    end = _max_chars(len(text), tokens, lambda size: count(text[:size]))
    space = max(text.rfind(mark, max(end - 12, 0), end + 1) for mark in " \n")
    return space if space > 0 else end


def _suffix_start(text: str, tokens: int, count: Count) -> int:
    start = len(text) - _max_chars(len(text), tokens, lambda size: count(text[len(text) - size :]))
    spaces = [at for mark in " \n" if (at := text.find(mark, start, start + 12)) >= 0]
    return min(spaces, default=start)


def _max_chars(length: int, tokens: int, cost: Callable[[int], int]) -> int:
    """The most characters that cost at most `tokens`."""
    if tokens <= 0:
        return 0
    ceiling = min(length, tokens * _MAX_CHARS_PER_TOKEN)
    low, high = 0, min(ceiling, tokens * 4)
    while high < ceiling and cost(high) <= tokens:
        low, high = high, min(ceiling, high * 2)
    return low + bisect.bisect(range(low + 1, high + 1), tokens, key=cost)
