"""`eval needle`: whether a model finds one fact in a long text, by the text's length and the fact's depth."""

import random
import re
from collections.abc import Sequence
from functools import cached_property

import msgspec
from msgspec import Struct, structs

from localchat.config import Settings
from localchat.engine.protocol import Tokenize
from localchat.errors import ContextLengthError, UsageError
from localchat.jobs.journal import Journal
from localchat.jobs.model_job import ModelJob
from localchat.jobs.rows import Json, Row
from localchat.messages import Message, ModelSpec, Report, Request, Tokens, Truncation
from localchat.server.remote.estimate import estimate_tokens

WINDOWS = (0.5, 2, 4, 10)  # the lengths that are tried unless others are asked for
_TEXTS = 1  # raise this when the texts below change, so that old results are not mixed with new
_ANSWER_TOKENS = 32
_SAMPLE_CHARS = 4000

# The filler names the needle's place and speaks of doors and numbers too, so no one word gives the needle away.
_PLACES = ("boathouse", "granary", "library", "observatory", "bakery", "foundry", "greenhouse", "chapel", "dairy")
_PEOPLE = (
    "The miller",
    "A surveyor",
    "The harbour master",
    "An apprentice",
    "The schoolteacher",
    "A travelling tinker",
)
_DEEDS = (
    "repainted the door of the {place}",
    "carried {number} crates of pears to the {place}",
    "argued about the rent of the {place}",
    "counted {number} swallows on the roof of the {place}",
    "swept the yard behind the {place}",
    "left a lantern burning in the {place}",
    "mended {number} chairs for the {place}",
    "sheltered from the hail in the {place}",
)
_TIMES = ("before dawn", "on market day", "after the thaw", "late that autumn", "during the fair", "in the evening")


class Trial(Struct, frozen=True):
    truncation: Truncation
    length: int  # tokens
    depth: int  # percent
    trial: int


class _NeedleResult(Struct):
    row: int
    found: bool
    refused: bool


class Cell(Struct):
    truncation: Truncation
    length: int
    depth: int
    trials: int = 0
    found: int = 0
    refused: int = 0  # as too long, with truncation disabled
    failed: int = 0


class Needle(ModelJob):
    def __init__(self, model: ModelSpec, settings: Settings, workers: int, report: Report) -> None:
        settings = settings.updated(temperature=settings.temperature or 0)
        super().__init__("eval needle", model, structs.replace(settings, truncation=None), workers, report)
        self.settings["texts"] = _TEXTS
        self._trials: list[Trial] = []

    def plan(self, modes: Sequence[Truncation], lengths: Sequence[int], depths: Sequence[int], trials: int) -> None:
        lengths = lengths or [int(self.ready.window * share) for share in WINDOWS]
        self.settings |= {"modes": modes, "lengths": lengths, "depths": depths}
        # More trials only add rows at the end, so a finished run can be extended.
        self._trials = [Trial(m, n, d, t) for t in range(trials) for n in lengths for d in depths for m in modes]
        self.rows = [
            Row(number, f"{t.truncation}, {t.length:,} tokens, depth {t.depth}%", msgspec.json.encode(t).decode())
            for number, t in enumerate(self._trials, 1)
        ]

    def read(self, row: Row) -> Trial:
        return self._trials[row.number - 1]

    def answer(self, row: Row) -> Json:
        trial, settings = self.read(row), self.user_settings
        text, code = haystack(
            int(trial.length * self._chars_per_token), trial.depth, f"{trial.length} {trial.depth} {trial.trial}"
        )
        system = (Message("system", settings.system),) if settings.system else ()
        request = structs.replace(
            settings.request((*system, Message("user", text))),
            truncation=trial.truncation,
            max_tokens=settings.max_tokens or (None if settings.think else _ANSWER_TOKENS),
        )
        result = structs.asdict(trial) | {"expected": code}
        try:
            reply, done = self.reply(request)
        except ContextLengthError:
            if trial.truncation != "disabled":
                raise
            return result | {"found": False, "refused": True}
        found = code in re.sub(r"(?<=\d)[, ](?=\d)", "", reply)
        return result | {"found": found, "refused": False, "reply": reply, "context": done.context.summary()}

    def score(self, journal: Journal) -> list[Cell]:
        """A trial with no result has failed, and still counts."""
        by_row = {result.row: result for result in journal.results(_NeedleResult)}
        cells: dict[tuple[str, int, int], Cell] = {}
        for number, trial in enumerate(self._trials, 1):
            key = trial.truncation, trial.length, trial.depth
            cell, result = cells.setdefault(key, Cell(*key)), by_row.get(number)
            cell.trials += 1
            cell.found += bool(result and result.found)
            cell.refused += bool(result and result.refused)
            cell.failed += not result
        return list(cells.values())

    @cached_property
    def _chars_per_token(self) -> float:
        sample = haystack(_SAMPLE_CHARS, 0, "sample")[0]
        try:
            tokens = self.run(Tokenize(0, Request(prompt=sample)))[-1]
        except UsageError:
            self.notify_once(f"{self.model.id} does not count tokens, so the lengths are estimates.")
            return len(sample) / estimate_tokens(sample)
        assert isinstance(tokens, Tokens)
        return len(sample) / len(tokens.ids)


def haystack(chars: int, depth: int, seed: str) -> tuple[str, str]:
    """A text that ends in a question, and the answer. The same seed gives every truncation mode the same text."""
    rng = random.Random(seed)
    place, code = rng.choice(_PLACES), str(rng.randrange(10_000, 100_000))
    needle = f"The code for the door of the {place} is {code}."
    question = f"What is the code for the door of the {place}?"
    sentences, size = [], len(needle) + len(question)
    while size < chars:
        deed = rng.choice(_DEEDS).format(place=rng.choice(_PLACES), number=rng.randrange(2, 100))
        sentences.append(f"{rng.choice(_PEOPLE)} {deed} {rng.choice(_TIMES)}.")
        size += len(sentences[-1]) + 1
    sentences.insert(round(len(sentences) * depth / 100), needle)
    paragraphs = (" ".join(sentences[at : at + 6]) for at in range(0, len(sentences), 6))
    return "\n\n".join([*paragraphs, question]), code
