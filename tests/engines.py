"""The real generation loop, driven in the test's own process."""

import itertools
import random
import time

from localchat.engine import loader
from localchat.engine.chat_engine import ChatEngine
from localchat.engine.protocol import Shutdown
from localchat.messages import Done, Failure, LoadOptions, Logprobs, Message, Reasoning, Request, Sampling, Text

GREEDY = Sampling(temperature=0)


def chat(*texts, system=None, **fields):
    """A greedy request, whose texts are the user's and the assistant's in turn."""
    roles = itertools.cycle(["user", "assistant"])
    messages = [Message("system", system)] * bool(system) + [*map(Message, roles, texts)]
    return Request(tuple(messages), **{"sampling": GREEDY} | fields)


def words(seed, count):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(count))


class Reply(list):
    """A request's events."""

    def of(self, kind):
        return [event for event in self if isinstance(event, kind)]

    @property
    def text(self):
        return "".join(event.text for event in self.of(Text))

    @property
    def reasoning(self):
        return "".join(event.text for event in self.of(Reasoning))

    @property
    def tokens(self):
        return [event.chosen.token for event in self.of(Logprobs)]

    @property
    def logprobs(self):
        return [event.chosen.logprob for event in self.of(Logprobs)]

    @property
    def done(self):
        assert isinstance(self[-1], Done), self[-1]
        return self[-1]

    @property
    def read(self):
        return self.done.usage.prompt_tokens - self.done.usage.cached_tokens


class Engine:
    def __init__(self, model, costs=None, draft_cost=0.1, **options):
        """`costs` and `draft_cost` replace the measured costs, so that a test does not depend on the machine."""
        options = LoadOptions(**{"threads": 1} | options)
        self.notices = []
        self.loaded = loader.load(model, options, self.notices.append)
        pace = self.loaded.profile._replace(costs=costs or [1 + n / 20 for n in range(32)], chunk=128, shared_chunk=32)
        pace = pace._replace(checkpoint=pace.checkpoint and pace.checkpoint._replace(taking=0, restoring=0))
        predictor = self.loaded.predictor and self.loaded.predictor._replace(token_cost=draft_cost, backlog_cost=0)
        self.backend = self.loaded.backend
        self.engine = ChatEngine(model, options, self.loaded._replace(profile=pace, predictor=predictor))
        self._ids = itertools.count(1)

    def watch(self):
        """The steps that the model runs from now on."""
        steps, run = [], self.backend.run
        self.backend.run = lambda some: steps.extend(some) or run(some)
        return steps

    def submit(self, request):
        reply = Reply()
        reply.id = next(self._ids)
        self.engine.inbox.put(self.engine.prepare(reply.id, request, reply.append, time.monotonic()))
        return reply

    def run_until(self, condition):
        """Ends as a worker does, by writing the disk cache."""
        stopped = []

        def after_step():
            if not stopped and condition():
                stopped.append(self.engine.inbox.put(Shutdown()))

        self.engine.run(after_step)

    def rest(self):
        """Until the replies have been re-rendered."""
        self.run_until(lambda: self.engine._rerenderer.due_in is None)

    def together(self, *requests):
        replies = [self.submit(request) for request in requests]
        self.run_until(lambda: all(reply.of(Done | Failure) for reply in replies))
        return replies

    def ask(self, *texts, **fields):
        return self.together(chat(*texts, **fields))[0]
