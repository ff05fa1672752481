"""`eval longbench`: four-way questions about long texts, in LongBench v2's format, with prompts of our own."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct, structs

from localchat.config import Settings
from localchat.errors import InputError
from localchat.jobs.images import image_columns
from localchat.jobs.journal import Journal
from localchat.jobs.model_job import ModelJob
from localchat.jobs.rows import Json, Row
from localchat.jobs.runner import id_fields
from localchat.messages import Message, ModelSpec, Report, Request

LETTERS = "ABCD"
_PROMPTS = 1  # raise this when the prompts below change, so that old results are not mixed with new
_DIRECT = 'Reply with only the letter of the best choice, in the form "Answer: X".'
_REASONED = 'Work through the evidence step by step. End with the letter of the best choice, in the form "Answer: X".'
_ANSWER_TOKENS, _REASONING_TOKENS = 64, 1024
_GROUPS = {"difficulty": ("easy", "hard"), "length": ("short", "medium", "long")}  # in the order that they are shown
_MARKUP = r"(?:[\s*_`\"'(\[{$]|\\boxed|\\text){0,12}"
_ALONE = r"(?![\w'’]| (?:or|and) [A-D]\b|/)"
_LEAD = r"\b(?:answer|(?:best|correct|right) (?:choice|option))(?: is| would be)?[\s*_]{0,8}:?"
_STATED = re.compile(rf"(?i:{_LEAD}{_MARKUP}(?:(?:choice|option) {_MARKUP})?)([A-D]){_ALONE}")
_BARE = re.compile(rf"{_MARKUP}([A-D])(?:[.):\]}}*]|[ \t]*(?:\n|$))")


class LongBenchItem(NamedTuple):
    question: str
    choices: list[str]
    answer: str
    context: str


class _LongBenchResult(Struct):
    row: int
    correct: bool
    predicted: str | None


class Score(Struct):
    total: int = 0
    correct: int = 0
    unanswered: int = 0  # replies in which no letter was chosen
    failed: int = 0


class LongBench(ModelJob):
    def __init__(
        self,
        rows: Iterable[Row],
        model: ModelSpec,
        settings: Settings,
        workers: int,
        report: Report,
        *,
        cot: bool,
        with_context: bool,
    ) -> None:
        super().__init__(
            "eval longbench", model, settings.updated(temperature=settings.temperature or 0), workers, report
        )
        self.rows, self._cot, self._with_context = rows, cot, with_context
        self.settings |= {"prompts": _PROMPTS, "cot": cot, "context": with_context}

    def read(self, row: Row) -> LongBenchItem:
        fields = row.parse()
        answer = _text(fields, "answer").strip().upper()
        if answer not in tuple(LETTERS):
            raise InputError('Its "answer" must be A, B, C or D.')
        choices = [_text(fields, f"choice_{letter}") for letter in LETTERS]
        return LongBenchItem(
            _text(fields, "question"), choices, answer, _text(fields, "context") if self._with_context else ""
        )

    def answer(self, row: Row) -> Json:
        item, fields = self.read(row), row.parse()
        for name in image_columns(fields):
            self.notify_once(f'The model is given only text, so "{name}" is left out.')
        options = "\n".join(f"{letter}. {choice.strip()}" for letter, choice in zip(LETTERS, item.choices, strict=True))
        asked = f"{item.question.strip()}\n{options}"
        ending = f"{asked}\n{_REASONED if self._cot else _DIRECT}"
        if self._with_context:
            # The system prompt is never cut, so the choices survive however long they are; the question at the start
            # of the message is what `auto` picks passages by.
            system = f"You will be given a text. Use it to answer this question:\n{asked}"
            request = self._request(
                system, f"{item.question.strip()}\n\n<text>\n{item.context.strip()}\n</text>\n\n{ending}"
            )
        else:
            request = self._request("", ending)
        reply, done = self.reply(request)
        predicted = chosen_letter(reply)
        if predicted is None and self._cot:  # the reasoning ran out of tokens, or ended with no letter
            second = self._request("", f"Notes on a question:\n{reply}\n\n{asked}\n{_DIRECT}")
            conclusion = self.reply(structs.replace(second, max_tokens=_ANSWER_TOKENS, think=False)).text
            reply, predicted = f"{reply}\n\n{conclusion}", chosen_letter(conclusion)
        result = id_fields(fields) | {name: fields.get(name) for name in _GROUPS}
        result |= {"answer": item.answer, "predicted": predicted, "correct": predicted == item.answer, "reply": reply}
        return result | {"context": done.context.summary()}

    def score(self, journal: Journal) -> tuple[Score, dict[str, dict[str, Score]]]:
        """Overall, and by each group. Every row of the input is in the denominator."""
        marks = {result.row: (result.correct, result.predicted) for result in journal.results(_LongBenchResult)}
        overall = Score()
        groups = {group: {name: Score() for name in names} for group, names in _GROUPS.items()}
        for row in self.rows:
            try:
                fields = row.parse()
            except InputError:
                fields = {}
            correct, predicted = marks.get(row.number, (False, ""))
            names = {group: str(fields.get(group) or "unknown").strip().lower()[:40] for group in groups}
            for score in (overall, *(groups[group].setdefault(name, Score()) for group, name in names.items())):
                score.total += 1
                score.correct += correct
                score.unanswered += predicted is None
                score.failed += row.number not in marks
        return overall, {group: {n: s for n, s in scores.items() if s.total} for group, scores in groups.items()}

    def _request(self, system: str, user: str) -> Request:
        settings = self.user_settings
        system = "\n\n".join(filter(None, [settings.system, system]))
        messages = (Message("system", system), Message("user", user))[not system :]
        limit = None if settings.think else _REASONING_TOKENS if self._cot else _ANSWER_TOKENS
        return structs.replace(settings.request(messages), max_tokens=settings.max_tokens or limit)


def chosen_letter(reply: str) -> str | None:
    """The last letter that is given as the answer, or else one that opens the reply."""
    if stated := _STATED.findall(reply):
        return str(stated[-1])
    bare = _BARE.match(reply)
    return bare[1] if bare else None


def _text(fields: Json, name: str) -> str:
    value = fields.get(name)
    if not isinstance(value, str | int | float):  # a choice may be a number
        raise InputError(f'It has no text in "{name}".', "Add it.")
    return str(value)
