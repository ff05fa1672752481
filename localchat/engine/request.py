"""A request on its way through the scheduler, and the account of its time."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from localchat.engine.generation import Generation
from localchat.engine.slot import Slot
from localchat.messages import Done, EngineInfo, Event, Request, Timings, Usage
from localchat.prompt.builder import Prompt
from localchat.text import plural

_NOTABLE_SECONDS = 1.0
_NOTABLE_TOKENS = 64
_RANKS = {"user": 0, "api": 1, "batch": 2}


@dataclass(eq=False)
class EngineRequest:
    id: int
    request: Request
    prompt: Prompt
    generation: Generation
    emit: Callable[[Event], None]
    arrived: float
    slot: Slot | None = None
    fitted: float = field(default_factory=time.monotonic)
    started: float = 0
    first_token: float = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    why_reread: str = ""

    @property
    def rank(self) -> int:
        """Lower goes first."""
        return len(_RANKS) if self.request.prefill_only else _RANKS[self.request.origin]

    @property
    def background(self) -> bool:
        return self.rank >= _RANKS["batch"]

    @property
    def tokens(self) -> list[int]:
        return self.generation.tokens

    def start(self, slot: Slot, chat_was_held: bool, can_shift: bool) -> None:
        """A job that was put back in the queue starts again, with its first account standing."""
        self.slot = slot
        if self.started:
            return
        self.started, self.prompt_tokens, self.cached_tokens = time.monotonic(), len(self.tokens), len(slot.tokens)
        prompt = self.prompt
        if prompt.history_end - max(self.cached_tokens, prompt.system_end) < _NOTABLE_TOKENS:
            return
        if not chat_was_held:
            self.why_reread = "the chat was not in the cache"
        elif self.cached_tokens < prompt.system_end:
            self.why_reread = "the system text changed"
        elif prompt.context.cut and not can_shift:
            self.why_reread = "old turns were dropped, and the cache cannot shift"
        else:
            self.why_reread = "an earlier message changed" + " or was cut" * prompt.context.cut

    def done(self, engine: EngineInfo) -> Done:
        generation, now = self.generation, time.monotonic()
        started = self.started or now
        first_token = self.first_token or now
        read, prompt_s, reply_s = self.prompt_tokens - self.cached_tokens, first_token - started, now - first_token
        timings = Timings(
            fit_s=round(self.fitted - self.arrived, 3),
            queue_s=round(started - self.fitted, 3),
            prompt_s=round(prompt_s, 3),
            reply_s=round(reply_s, 3),
            prompt_tok_s=Timings.rate(read, prompt_s),
            reply_tok_s=Timings.rate(generation.generated - 1, reply_s),
            why=self._why(read, prompt_s, started - self.fitted),
        )
        usage = Usage(self.prompt_tokens, generation.generated, self.cached_tokens, generation.reasoning_tokens)
        return Done(generation.finish_reason or "stop", usage, timings, engine, self.prompt.context, generation.stop)

    def _why(self, read: int, prompt_s: float, queue_s: float) -> tuple[str, ...]:
        reasons = []
        if self.fitted - self.arrived > _NOTABLE_SECONDS and self.prompt.context.cut:
            reasons.append("chose what to keep of a long input")
        if queue_s > _NOTABLE_SECONDS:
            reasons.append(f"waited {queue_s:.0f} s for other requests")
        if self.why_reread:
            reread = self.prompt.history_end - self.cached_tokens
            reasons.append(f"re-read {plural(reread, 'token')}: {self.why_reread}")
        elif prompt_s > 2 * _NOTABLE_SECONDS and read >= _NOTABLE_TOKENS:
            reasons.append(f"read {plural(read, 'new token')}")
        if self.generation.reasoning_tokens >= _NOTABLE_TOKENS:
            reasons.append(f"thought for {plural(self.generation.reasoning_tokens, 'token')}")
        return tuple(reasons)
