"""The generation loop: which requests run, and what goes into each step. It holds no tensors."""

import time
from collections.abc import Callable
from typing import NamedTuple

from localchat.backends.base import Logits, Step
from localchat.backends.limits import MAX_STEP_LOGITS, MAX_STEP_TOKENS
from localchat.engine.loader import Loaded
from localchat.engine.prefix_cache import PrefixCache
from localchat.engine.request import EngineRequest
from localchat.engine.slot import Slot
from localchat.errors import ContextLengthError, LocalchatError
from localchat.messages import Failure, Progress
from localchat.prompt.builder import PromptBuilder
from localchat.prompt.prefix import common_prefix

_HEADROOM = 64  # tokens of reply that a job must have room for, to join others
_LEAST_SHARED = 16  # tokens that are worth waiting for another job to read
_LEAST_FREED = 16  # tokens that a cut in mid-reply must gain
_DECODING = 40  # a job with at most this many unread tokens is not held to the prefill chunk


class _Move(NamedTuple):
    job: EngineRequest
    slot: Slot
    step: Step
    guesses: int = 0


class Scheduler:
    def __init__(self, loaded: Loaded, cache: PrefixCache, builder: PromptBuilder) -> None:
        self._backend, self._engine, self._pace = loaded.backend, loaded.ready.engine, loaded.profile
        self._cache, self._builder = cache, builder
        self._jobs: list[EngineRequest] = []  # by rank, then by arrival

    @property
    def idle(self) -> bool:
        return not self._jobs

    def add(self, job: EngineRequest) -> None:
        if self._jobs and not job.request.prefill_only:
            job.emit(Progress("waiting for other requests"))
        self._jobs.append(job)
        self._jobs.sort(key=lambda other: (other.rank, other.id))

    def cancel(self, job_id: int) -> None:
        for job in [job for job in self._jobs if job.id == job_id]:
            self._remove(job)

    def step(self, flush: Callable[[], None]) -> None:
        """`flush` is called before the wait for the backend, and at the end."""
        self._admit()
        flush()
        moves = self._plan()
        while not self._cache.make_room(sum(len(move.step.tokens) for move in moves)):
            self._pause([job for job in self._jobs if job.slot][-1])
            moves = self._plan()
        if not moves:
            return
        undo = {
            move.job: self._backend.checkpoint(move.slot.sequence)
            for move in moves
            if move.guesses and not self._backend.can_rewind
        }
        for move, logits in zip(moves, self._backend.run([move.step for move in moves]), strict=True):
            move.slot.tokens.extend(move.step.tokens)
            if move.step.logits:
                self._decode(move, logits, undo.get(move.job))
            else:
                self._prefilled(move.job, move.slot)
        flush()

    def _admit(self) -> None:
        for job in [job for job in self._jobs if not job.slot]:
            if not self._may_run(job):
                return
            if self._is_being_read(job):
                continue
            while not self._has_room_for(job):
                lesser = [other for other in self._jobs if other.slot and other.background and other.rank > job.rank]
                if not lesser:
                    return  # those behind it wait too, or a long prompt would never get its turn
                self._pause(lesser[-1])
            held = self._cache.knows(job.request, job.prompt)
            slot = self._cache.acquire(job.request, job.prompt, job.tokens)
            job.start(slot, held, self._cache.can_shift)
            if len(slot.tokens) < len(job.tokens):
                self._report(job, slot)
            elif slot.prompt_logits and not job.request.prefill_only:
                self._advance(job, slot.prompt_logits[1])
                self._settle(job)
            else:
                self._end(job)

    def _may_run(self, job: EngineRequest) -> bool:
        """Batches and reading ahead stand still while anything more urgent is there."""
        return not job.background or job.rank == self._jobs[0].rank

    def _has_room_for(self, job: EngineRequest) -> bool:
        active = [other for other in self._jobs if other.slot]
        needed = sum(len(one.tokens) + min(one.generation.room, _HEADROOM) for one in (*active, job))
        return len(active) < self._backend.sequences and needed <= self._backend.window

    def _is_being_read(self, job: EngineRequest) -> bool:
        """Whether another job is about to put much more of this prompt in the cache."""
        if not self._backend.can_rewind:
            return False
        for other in self._jobs:
            if other.slot and self._may_run(other) and other.request.origin == job.request.origin:
                shared = common_prefix(other.tokens, job.tokens)
                if shared >= len(other.slot.tokens) + _LEAST_SHARED:
                    return shared >= self._cache.reusable(job.request, job.prompt, job.tokens) + _LEAST_SHARED
        return False

    def _plan(self) -> list[_Move]:
        """A token, with any guesses, for each reply; then a chunk of prompt, to the first in line."""
        running = [(job, job.slot) for job in self._jobs if job.slot and self._may_run(job)]
        replying = [(j, s) for j, s in running if j.generation.generated and len(j.tokens) - len(s.tokens) <= _DECODING]
        moves = [self._reply_move(job, slot, len(running)) for job, slot in replying]
        chunk = self._pace.shared_chunk if replying or (running[:1] and running[0][0].background) else self._pace.chunk
        chunk = min(chunk, MAX_STEP_TOKENS - sum(len(move.step.tokens) for move in moves))
        for job, slot in running:
            if chunk > 0 and (job, slot) not in replying:
                moves.append(self._prompt_move(job, slot, chunk))
                chunk -= len(moves[-1].step.tokens)
        return moves

    def _reply_move(self, job: EngineRequest, slot: Slot, running: int) -> _Move:
        unread = job.tokens[len(slot.tokens) :]
        # Without rewinding, a wrong guess undoes the whole step, so tokens that it gave back are first read alone.
        may_guess = len(unread) == 1 and (running == 1 or not self._backend.can_batch)
        guesses = job.generation.draft(slot, running == 1, MAX_STEP_LOGITS // running - 1) if may_guess else []
        return _Move(job, slot, Step(slot.sequence, unread + guesses, len(slot.tokens), 1 + len(guesses)), len(guesses))

    def _prompt_move(self, job: EngineRequest, slot: Slot, chunk: int) -> _Move:
        start = len(slot.tokens)
        end = min(start + chunk, len(job.tokens), *(mark for mark in self._marks(job) if mark > start))
        wanted = end == len(job.tokens) and not job.request.prefill_only
        return _Move(job, slot, Step(slot.sequence, job.tokens[start:end], start, int(wanted)))

    def _marks(self, job: EngineRequest) -> tuple[int, ...]:
        """Where a cache that cannot be rewound takes its checkpoints."""
        prompt = job.prompt
        return () if self._backend.can_rewind else (prompt.system_end, prompt.history_end, prompt.reply_start)

    def _prefilled(self, job: EngineRequest, slot: Slot) -> None:
        finished = len(slot.tokens) == len(job.tokens)
        if len(slot.tokens) in self._marks(job) or (finished and not self._backend.can_rewind):
            self._cache.checkpoint(slot)
        if finished:
            self._end(job)
        else:
            self._report(job, slot)

    def _report(self, job: EngineRequest, slot: Slot) -> None:
        if not job.generation.generated:
            job.emit(Progress("reading the prompt", len(slot.tokens), len(job.tokens), "tokens"))

    def _decode(self, move: _Move, logits: Logits, undo: bytes | None) -> None:
        """Each token is drawn from the model's own logits. A guess only decides whether the next row is of use."""
        job, slot = move.job, move.slot
        if not job.generation.generated:
            slot.prompt_logits = len(job.tokens), logits[0].copy()
        for row in logits:
            known = len(job.tokens)
            self._advance(job, row)
            if job.generation.finish_reason or job.tokens[known:] != slot.tokens[known : known + 1]:
                break
        if known < len(slot.tokens) and undo is None:
            self._backend.rewind(slot.sequence, known)
            del slot.tokens[known:]
        elif known < len(slot.tokens) and undo is not None:
            self._backend.restore(slot.sequence, undo, move.step.position)
            del slot.tokens[move.step.position :]
        self._settle(job)

    def _advance(self, job: EngineRequest, logits: Logits) -> None:
        job.first_token = job.first_token or time.monotonic()
        try:
            job.generation.advance(logits)
        except LocalchatError as error:
            job.emit(Failure.of(error))
            job.generation.finish_reason = "stop"  # its Done follows the Failure, and is not read

    def _settle(self, job: EngineRequest) -> None:
        if not job.generation.finish_reason and job.generation.room <= 0 and not self._cut_again(job):
            job.generation.finish("length")
        if job.generation.finish_reason:
            self._end(job)

    def _cut_again(self, job: EngineRequest) -> bool:
        """A reply that has reached the window's end goes on while old turns can be dropped."""
        if job.request.truncation == "disabled" or job.request.prompt is not None:
            return False
        try:
            prompt = self._builder.build(job.request, job.generation.generated)
        except ContextLengthError:
            return False
        if len(prompt.tokens) > len(job.prompt.tokens) - _LEAST_FREED:
            return False
        job.prompt = prompt
        job.generation.replace_prompt(prompt.tokens)
        job.emit(prompt.context)
        self._pause(job)
        return True

    def _pause(self, job: EngineRequest) -> None:
        """Back to the queue. What it has read stays in the cache for as long as there is room."""
        if job.slot:
            self._cache.release(job.slot)
            job.slot = None

    def _remove(self, job: EngineRequest) -> None:
        self._pause(job)
        self._jobs.remove(job)

    def _end(self, job: EngineRequest) -> None:
        self._remove(job)
        job.emit(job.done(self._engine))
