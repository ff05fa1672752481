"""A loaded chat model: prepares requests on other threads, and runs them on this one."""

import queue
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from localchat import hardware
from localchat.engine.disk_cache import DiskCache
from localchat.engine.drafting.drafter import Drafter, DraftSource
from localchat.engine.drafting.lookup import Lookup
from localchat.engine.drafting.prediction import Prediction
from localchat.engine.generation import Generation
from localchat.engine.loader import Loaded
from localchat.engine.prefix_cache import PrefixCache
from localchat.engine.protocol import Cancel, Shutdown
from localchat.engine.request import EngineRequest
from localchat.engine.sampler import FALLBACK, Sampler
from localchat.engine.scheduler import Scheduler
from localchat.errors import UsageError
from localchat.messages import Event, LoadOptions, ModelSpec, Request, Tokens
from localchat.prompt.builder import Prompt, PromptBuilder

if TYPE_CHECKING:
    from localchat.engine.grammar import Grammar, Grammars

SAVE_AFTER_SECONDS = 20.0  # of idleness


class ChatEngine:
    def __init__(self, model: ModelSpec, options: LoadOptions, loaded: Loaded) -> None:
        self.ready = loaded.ready
        self.inbox: queue.SimpleQueue[EngineRequest | Cancel | Shutdown] = queue.SimpleQueue()
        self._loaded, self._speculates = loaded, options.speculate
        backend, text = loaded.backend, loaded.backend.text
        self._builder = PromptBuilder(text.tokenizer, text.template, backend.window, can_shift=loaded.can_shift)
        disk = DiskCache(backend, model, f"{self.ready.engine.device} {self.ready.dtype} {loaded.can_shift}")
        self._cache = PrefixCache(backend, disk, loaded.can_shift)
        self._scheduler = Scheduler(loaded, self._cache, self._builder)
        self._defaults = text.sampling if text.sampling.temperature is not None else text.sampling.over(FALLBACK)
        self._grammars: Grammars | None = None
        self._grammars_lock = threading.Lock()

    def tokenize(self, request: Request) -> Tokens:
        return Tokens(self._builder.whole(request), self.ready.window)

    def prepare(self, job_id: int, request: Request, emit: Callable[[Event], None], arrived: float) -> EngineRequest:
        """Safe on any thread. Whatever is wrong with a request is raised here, before its first event."""
        backend = self._loaded.backend
        if not all(0 <= token < backend.vocab_size for token in request.logit_bias):
            raise UsageError(
                f"logit_bias takes token ids from 0 to {backend.vocab_size - 1:,}.", "/tokenize gives them."
            )
        prompt = self._builder.build(request)
        sampler = Sampler(request.sampling.over(self._defaults), request.logit_bias)
        drafter = self._drafter(prompt) if self._speculates else None
        grammar = self._grammar(request, prompt)
        generation = Generation(request, prompt, backend.text.tokenizer, sampler, grammar, drafter, emit)
        if request.prefill_only and hardware.on_battery():
            generation.tokens.clear()
        if request.chat and request.chat.disk_cache_bytes and request.origin != "api":
            DiskCache.expect(request.chat)
        emit(prompt.context)
        return EngineRequest(job_id, request, prompt, generation, emit, arrived)

    def _drafter(self, prompt: Prompt) -> Drafter:
        loaded = self._loaded
        sources: list[DraftSource] = [Lookup(prompt.tokens)]
        sources += [Prediction(loaded.predictor)] if loaded.predictor else []
        return Drafter(sources, loaded.profile.costs, not loaded.backend.can_rewind)

    def _grammar(self, request: Request, prompt: Prompt) -> "Grammar | None":
        if request.tool_choice == "required" and not any(request.tool_name in (None, t.name) for t in request.tools):
            raise UsageError(f"tool_choice asks for {request.tool_name or 'a tool'}, which is not in tools.", "Add it.")
        if request.schema is None and request.tool_choice != "required":
            return None
        from localchat.engine.grammar import Grammars

        with self._grammars_lock:
            if self._grammars is None:
                self._grammars = Grammars(self._loaded.backend.text.tokenizer, self._loaded.backend.vocab_size)
        return self._grammars.compile(request, prompt.reply_format.syntax)

    def run(self, flush: Callable[[], None]) -> None:
        """Until Shutdown. `flush` sends the events of one step."""
        while True:
            try:
                wait = SAVE_AFTER_SECONDS if self._cache.unsaved else None
                item = self.inbox.get(block=self._scheduler.idle, timeout=wait)
            except queue.Empty:
                if self._scheduler.idle:
                    self._cache.save_all()
                else:
                    self._scheduler.step(flush)
                continue
            if isinstance(item, EngineRequest):
                self._scheduler.add(item)
            elif isinstance(item, Cancel):
                self._scheduler.cancel(item.id)
            else:
                self._cache.save_all()
                return
