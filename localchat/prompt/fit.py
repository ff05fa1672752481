"""Fitting a chat to the context window: a pure function of the messages, their token counts and a policy."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from msgspec import structs

from localchat.errors import ContextLengthError, UsageError
from localchat.messages import Context, Message, Truncation
from localchat.prompt.excerpt import Excerpt, best_parts, two_ends
from localchat.prompt.history import MIN_EXCERPT, Budget, KeptHistory, MessageSize
from localchat.prompt.passages import search_terms
from localchat.prompt.question import question_of
from localchat.prompt.recall import Passage, Recall, recall

_KEEP = 0.7  # of the budget, after a cut
_KEEP_WITHOUT_SHIFT = 0.35
_TOOL_CALL_FRAME = 24  # tokens, roughly; the rendered prompt is counted in the end
_NO_QUOTES = Recall("", ())
_LARGER_WINDOW = "or use a larger --window"


class PromptSizer(Protocol):
    def count(self, text: str) -> int:
        """Tokens in a text. It may be an estimate for one of several windows."""

    def size(self, messages: Sequence[Message]) -> int:
        """Tokens in the whole prompt for these messages, tools included."""


class Policy(NamedTuple):
    window: int
    mode: Truncation = "auto"
    max_tokens: int | None = None
    can_shift: bool = True  # if the KV cache cannot, every cut costs a prefill, so cuts are deeper and rarer
    generated: int = 0  # tokens of a reply that has reached the window's end, and needs more room


class FittedPrompt(NamedTuple):
    messages: list[Message]  # any system prompt is one message, the first
    context: Context


def fit(messages: Sequence[Message], sizer: PromptSizer, policy: Policy) -> FittedPrompt:
    """Raises ContextLengthError where nothing may be cut, or not enough."""
    system_prompt = "\n\n".join(m.content for m in messages if m.role == "system" and m.content)
    system = [Message("system", system_prompt)] if system_prompt else []
    if all(message.role == "system" for message in messages):
        if not system:
            raise UsageError("There are no messages.", "Send at least one.")
        messages = [*messages, Message("user")]
    return _Fitter(messages, system, sizer, policy).run()


class _Fitter:
    def __init__(self, messages: Sequence[Message], system: list[Message], sizer: PromptSizer, policy: Policy) -> None:
        self._messages, self._system, self._sizer, self._policy = messages, system, sizer, policy
        self._excerpts: dict[tuple[int, int], Excerpt] = {}
        self._base, frame = self._measure_template()
        self._entries = [self._entry(i, m, frame) for i, m in enumerate(messages) if m.role != "system"]
        free = policy.window - self._base
        reserve = min(max(free // 8, min(128, free // 4), 1), 1024)
        self._quote_room = min(free // 8, 768) if policy.mode == "auto" else 0
        history = free - reserve - max(self._quote_room, free // 16)
        after_cut = int(history * (_KEEP if policy.can_shift else _KEEP_WITHOUT_SHIFT))
        self._budget = Budget(free - reserve, history, after_cut, follow_ups=policy.mode == "auto")
        self._limit = policy.window - min(reserve, policy.max_tokens or reserve)

    def _measure_template(self) -> tuple[int, int]:
        """Tokens in a prompt beside its messages, and in the frame around each message."""
        sizer, window = self._sizer, self._policy.window
        size = sum(sizer.count(message.content) for message in self._system)
        user = Message("user", "x")
        if size < window:
            size = sizer.size([*self._system, user])
        if size >= window:
            raise ContextLengthError(
                f"The system prompt and tools alone take {size:,} tokens, and the context window holds {window:,}.",
                f"Shorten them, {_LARGER_WINDOW}.",
            )
        frame = (sizer.size([*self._system, user, Message("assistant", "x"), user]) - size + 1) // 2 - sizer.count("x")
        return size - sizer.count("x") - frame, frame

    def _entry(self, index: int, message: Message, frame: int) -> MessageSize:
        count = self._sizer.count
        calls = sum(count(call.name) + count(call.arguments) + _TOOL_CALL_FRAME for call in message.tool_calls)
        tokens = count(message.content)
        return MessageSize(index, message.role, message.pinned, frame + calls, tokens, tokens)

    def run(self) -> FittedPrompt:
        if uncut := self._uncut():
            return uncut
        kept = KeptHistory(self._budget)
        kept.replay(self._entries, self._limit - self._base)
        fitted = self._cut_until_it_fits(kept)
        quotes = self._recall(kept, min(self._quote_room, self._limit - fitted.context.prompt_tokens))
        if self._policy.generated:
            kept.drop_old(self._budget.after_cut - self._policy.generated)
        elif not quotes.text:
            return fitted
        fitted = self._result(kept, quotes)
        return fitted if fitted.context.prompt_tokens <= self._limit else self._result(kept, _NO_QUOTES)

    def _uncut(self) -> FittedPrompt | None:
        """The whole chat, if called for. With no token limit the replay decides, so its cuts can be foreseen."""
        policy = self._policy
        disabled = policy.mode == "disabled"
        if not disabled and (policy.max_tokens is None or policy.generated):
            return None
        size = self._base + sum(entry.cost for entry in self._entries)
        whole = [*self._system, *(self._messages[entry.index] for entry in self._entries)]
        estimated = size > 2 * policy.window and sum(entry.tokens for entry in self._entries) > policy.window
        if not estimated:
            size = self._sizer.size(whole)
        if size <= (policy.window - 1 if disabled else self._limit):
            return FittedPrompt(whole, Context(policy.window, size))
        if disabled:
            raise ContextLengthError(
                f"The prompt has {'about ' * estimated}{size:,} tokens, the context window holds {policy.window:,}, "
                "and truncation is disabled.",
                f"Shorten it, set truncation to auto, {_LARGER_WINDOW}.",
            )
        return None

    def _cut_until_it_fits(self, kept: KeptHistory) -> FittedPrompt:
        """Counts add up only roughly, so cut on until the rendered prompt fits."""
        while (size := (fitted := self._result(kept, _NO_QUOTES)).context.prompt_tokens) > self._limit:
            cost = kept.cost
            kept.fit_within(cost - (size - self._limit))
            if kept.cost < cost:
                continue
            if size < self._policy.window:
                self._limit = size  # nothing more can go, so the reply has less room
                break
            pinned = any(entry.pinned for entry in self._entries)
            raise ContextLengthError(
                f"The system prompt, tools{', pinned turns' * pinned} and the shortest form of the question take "
                f"{size:,} tokens, and the context window holds {self._policy.window:,}.",
                f"{('Unpin a turn' if pinned else 'Shorten them')}, {_LARGER_WINDOW}.",
            )
        return fitted

    def _visible(self, kept: KeptHistory) -> dict[int, Excerpt]:
        return {entry.index: self._excerpt(entry, turn[0]) for turn in kept.turns for entry in turn}

    def _excerpt(self, entry: MessageSize, turn_start: MessageSize) -> Excerpt:
        content = self._messages[entry.index].content
        if entry.kept_tokens == entry.tokens:
            return Excerpt(content, ())
        key = entry.index, entry.kept_tokens
        if key not in self._excerpts:
            if self._policy.mode == "middle":
                self._excerpts[key] = two_ends(content, entry.kept_tokens, self._sizer.count)
            else:
                question = None if entry is turn_start else question_of(self._messages[turn_start.index].content)
                self._excerpts[key] = best_parts(content, entry.kept_tokens, self._sizer.count, question)
        return self._excerpts[key]

    def _recall(self, kept: KeptHistory, room: int) -> Recall:
        last_user = kept.turns[-1][0]
        question = question_of(self._messages[last_user.index].content)
        if room < MIN_EXCERPT or last_user.role != "user" or not search_terms(question):
            return _NO_QUOTES
        visible = self._visible(kept)
        lost: list[Passage] = []
        for entry in self._entries:
            if entry.index < last_user.index:
                whole = ((0, len(self._messages[entry.index].content)),)
                gaps = visible[entry.index].gaps if entry.index in visible else whole
                lost += (Passage(entry.index, gap) for gap in gaps)
        if not lost:
            return _NO_QUOTES
        in_view = [excerpt.text for index, excerpt in visible.items() if index < last_user.index]
        return recall(question, self._messages, lost, in_view, room, self._sizer.count)

    def _result(self, kept: KeptHistory, quotes: Recall) -> FittedPrompt:
        visible = self._visible(kept)
        last_user = kept.turns[-1][0].index
        fitted = self._system + [
            structs.replace(self._messages[index], content=quotes.text * (index == last_user) + excerpt.text)
            for index, excerpt in visible.items()
        ]
        dropped = [entry.index for entry in self._entries if entry.index not in visible]
        chars = sum(_length(self._messages[index]) for index in dropped)
        chars += sum(end - start for excerpt in visible.values() for start, end in excerpt.gaps)
        shortened = tuple(index for index, excerpt in visible.items() if excerpt.gaps)
        size = self._sizer.size(fitted)
        return FittedPrompt(
            fitted, Context(self._policy.window, size, chars, tuple(dropped), shortened, quotes.indexes)
        )


def _length(message: Message) -> int:
    return len(message.content) + sum(len(call.arguments) for call in message.tool_calls)
