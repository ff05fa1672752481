"""Finding what a long message asks. People put that first or last."""

import re
from typing import NamedTuple

from localchat.prompt.passages import Span
from localchat.prompt.stop_words import SMALL_TALK_WORDS, STOP_WORDS

_REACH = 1200  # characters from either end
_SHORT = 400
LONG = 2 * _REACH  # a message of this many characters is a text with a question, rather than a question
_PASTED = 240  # one of this many may be
_SENTENCE_END = re.compile(r"\n|[.!:](?=\s)|[。！]")
# Not the ? of a URL or of code.
_QUESTION_MARK = re.compile(r"(?<=\S) ?\?(?=[\s\"')*]|$)|[？؟]")
_ASKS_FOR_THE_GIST = re.compile(
    r"\W*(?:\w+\W+){0,4}(?:summari[sz]e|(?:a|short|brief) summary|tl;?dr|the gist)\b.{0,60}\s*", re.IGNORECASE
)
_ASKED_SENTENCE = re.compile(r"(?<![^\n.!?。！？])[^\n.!?。！？]*[?？]")
_POINTS_AT_ITS_TEXT = re.compile(r"\b(?:this|that|these|it|above|below|following)\b", re.IGNORECASE)
_WORD = re.compile(r"[^\s!-/:-@\[-`{-~¡¿«»‘’“”…。，、！？：；（）]+")


class Question(NamedTuple):
    head_end: int  # text[:head_end] may ask something; 0 if it does not
    tail_start: int  # text[tail_start:] may ask something; len(text) if it does not

    def parts(self, text: str) -> list[str]:
        return [part for part in (text[: self.head_end], text[self.tail_start :]) if part.strip()]


def find_question(text: str) -> Question:
    """An end with a question mark, or that asks for a summary, wins.

    Otherwise either end may be an instruction, so both are taken.
    """
    reach = min(_REACH, len(text) // 2)
    offset = len(text) - reach
    head, tail = text[:reach], text[offset:]
    head_end, tail_start = _first_block_end(head), _last_block_start(tail)
    asks_first = _QUESTION_MARK.search(head, 0, head_end) or _ASKS_FOR_THE_GIST.fullmatch(head, 0, head_end)
    asks_last = [*_QUESTION_MARK.finditer(tail)]
    if asks_last and asks_last[-1].start() < tail_start:
        # Choices or an answer format follow the question, or it belongs to the document. Either way both ends count.
        starts = [found.end() for found in _SENTENCE_END.finditer(tail, 0, asks_last[-1].start())]
        return Question(head_end, offset + (starts[-1] if starts else max(asks_last[-1].start() - _SHORT // 2, 0)))
    asks_last = asks_last or [*filter(None, [_ASKS_FOR_THE_GIST.fullmatch(tail, tail_start)])]
    if asks_last and not asks_first:
        return Question(0, offset + tail_start)
    if asks_first and not asks_last:
        return Question(head_end, len(text))
    return Question(head_end, offset + tail_start)


def question_of(text: str) -> str:
    """All of a short message, and the ends that ask something of a long one."""
    return text if len(text) < LONG else "\n".join(find_question(text).parts(text))


def text_parts(message: str) -> tuple[Span, Span, Span]:
    """What comes before the text of a message, that text, and what comes after. It is the same under any question."""
    start, end = find_question(message) if len(message) >= LONG else (0, len(message))
    return (0, start), (start, end), (end, len(message))


def search_query(message: str) -> str:
    """What to search for. "" for small talk, and for an instruction about the text that comes with it."""
    asked = [message] if len(message) < _PASTED else find_question(message).parts(message)
    if any(_POINTS_AT_ITS_TEXT.search(part) and _is_small_talk(part) for part in asked):
        return ""
    query = message if len(message) < _SHORT else "\n".join(asked)
    if len(message) < LONG:  # a question may be in the middle, as in a letter
        questions = filter(_QUESTION_MARK.search, _ASKED_SENTENCE.findall(message))
        query = "\n".join([*(each for each in map(str.strip, questions) if each not in query), query])
    return "" if _is_small_talk(query) else query.strip()


def content_words(question: str) -> list[str]:
    return [word for word in _WORD.findall(question.casefold()) if word not in STOP_WORDS]


def _is_small_talk(text: str) -> bool:
    return all(word in SMALL_TALK_WORDS or not any(map(str.isalnum, word)) for word in content_words(text))


def without_questions(text: str) -> str:
    return _ASKED_SENTENCE.sub("", text)


def _first_block_end(head: str) -> int:
    start = len(head) - len(head.lstrip())
    for mark in ("\n\n", "\n"):
        if (at := head.find(mark, start, _SHORT)) >= 0:
            return at
    found = _QUESTION_MARK.search(head, 0, _SHORT) or _SENTENCE_END.search(head, start, _SHORT)
    return found.end() if found else min(len(head), _SHORT // 2)


def _last_block_start(tail: str) -> int:
    end = len(tail.rstrip())
    floor = max(end - _SHORT, 0)
    for mark in ("\n\n", "\n"):
        if (at := tail.rfind(mark, floor, end)) >= 0:
            return at + len(mark)
    marks = [found.start() for found in _QUESTION_MARK.finditer(tail, floor)]
    starts = [found.end() for found in _SENTENCE_END.finditer(tail, floor, marks[-1] if marks else max(end - 1, 0))]
    return starts[-1] if starts else max(end - _SHORT // 2, 0)
