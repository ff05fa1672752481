"""Reads all of a text that is longer than the context window: notes on each part, then an answer from the notes."""

from collections.abc import Callable, Iterable, Iterator

from msgspec import structs

from localchat import client
from localchat.errors import ContextLengthError
from localchat.messages import Event, LoadOptions, Message, ModelSpec, Notice, Progress, Request, Text, Tokens
from localchat.prompt.passages import split
from localchat.prompt.question import question_of
from localchat.text import plural

_PART = """{text}

The text above is one part of a longer one. The task for the whole is:
{question}

Write brief notes of what this part says that helps with the task. Keep names and numbers exact."""
_WHOLE = """Notes on each part of a long text, in order:

{text}

{question}"""
_MAX_NOTE_TOKENS = 256
_MAX_CHARS_PER_TOKEN = 8
_LEAST_NOTES_IN_A_PART = 3  # or the notes would not shrink from one round to the next


class MapReduce:
    def __init__(
        self, model: ModelSpec, options: LoadOptions, request: Request, report: Callable[[Progress | Notice], None]
    ) -> None:
        self._model, self._options, self._request, self._report = model, options, request, report
        self._system = tuple(message for message in request.messages if message.role == "system")
        self._window = self._tokenize("").window
        self._note_tokens = min(self._window // 8, _MAX_NOTE_TOKENS)
        self._room = self._window * 3 // 4  # the fit leaves a message of this size whole

    def condensed(self, text: str, question: str) -> Request:
        """The request, with notes in place of its last message if that does not fit."""
        if self._fits(self._request.messages[-1].content):
            return self._request
        question = question or question_of(text)
        text, count = self._notes(text, question, "reading all of the input")
        while not self._fits(content := _WHOLE.format(text=text, question=question)):
            text, _ = self._notes(text, question, "combining the notes")
        self._report(Notice(f"Read all of the input, in {plural(count, 'part')}. The answer comes from notes on them."))
        *before, asked = self._request.messages
        images = tuple(structs.replace(image, at=0) for image in asked.images)
        return structs.replace(self._request, messages=(*before, Message("user", content, images=images)))

    def _notes(self, text: str, question: str, phase: str) -> tuple[str, int]:
        parts, notes = list(self._parts(text, question)), []
        for number, part in enumerate(parts):
            self._report(Progress(f"{phase}, in parts", number, len(parts)))
            request = structs.replace(
                self._request_for(_PART.format(text=part, question=question)),
                sampling=self._request.sampling,
                max_tokens=self._note_tokens,
                truncation="disabled",
            )
            events = client.generate(self._model, self._options, request)
            notes.append("".join(event.text for event in events if isinstance(event, Text)).strip())
        return "\n\n".join(notes), len(parts)

    def _parts(self, text: str, question: str) -> Iterator[str]:
        """Each as long as fits, ending at a break in the text."""
        frame = len(self._tokenize(_PART.format(text="", question=question)).ids)
        room = self._window - self._note_tokens - frame
        if room < _LEAST_NOTES_IN_A_PART * self._note_tokens:
            raise ContextLengthError("The question leaves too little room to read in parts.", "Use a larger --window.")
        start = 0
        while start < len(text):
            size = room * _MAX_CHARS_PER_TOKEN
            while True:
                _, end = next(split(text, size, start))
                tokens = len(self._tokenize(_PART.format(text=text[start:end], question=question)).ids) - frame
                if tokens <= room:
                    break
                size = max((end - start) * room // tokens * 19 // 20, 1)
            yield text[start:end]
            start = end

    def _fits(self, content: str) -> bool:
        return len(content) < self._room * _MAX_CHARS_PER_TOKEN and len(self._tokenize(content).ids) <= self._room

    def _request_for(self, content: str) -> Request:
        return Request((*self._system, Message("user", content)))

    def _tokenize(self, content: str) -> Tokens:
        events = self._reported(client.tokenize(self._model, self._options, self._request_for(content)))
        return next(event for event in events if isinstance(event, Tokens))

    def _reported(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            if isinstance(event, Progress | Notice):
                self._report(event)
            yield event
