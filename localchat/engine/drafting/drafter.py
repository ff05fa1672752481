"""Chooses each step's draft tokens: from which source, and how many, down to none."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from localchat.backends.base import DraftContext

_MIN_SPEEDUP = 1.15  # over plain steps, which leaves a margin for the error in the costs


class DraftToken(NamedTuple):
    token: int
    acceptance: float  # the probability that it is accepted, if those before it are


class DraftEstimate(NamedTuple):
    """What a source expects of tokens that it has not drafted yet. Costs are in plain steps of the model."""

    acceptance: float
    token_cost: float


class CheckpointCost(NamedTuple):
    """In plain steps."""

    taking: float
    restoring: float


class DraftSource(Protocol):
    """Serves one reply, and learns from it alone, so that a repeated request takes the same steps."""

    def add(self, token: int) -> None:
        """The reply's next token, whether or not it was drafted."""

    def estimate(self, context: DraftContext) -> DraftEstimate | None:
        """None if its drafts cost nothing, so that they can simply be looked at."""

    def draft(self, context: DraftContext) -> Iterator[DraftToken]:
        """Each is worked out only when it is asked for."""


class Drafter:
    def __init__(
        self, sources: Sequence[DraftSource], costs: Sequence[float], checkpoint: CheckpointCost | None
    ) -> None:
        """costs[n] is that of a step with n draft tokens, in plain steps. Some models need a `checkpoint` before it."""
        self._sources, self._costs, self._checkpoint = sources, costs, checkpoint

    def add(self, token: int) -> None:
        for source in self._sources:
            source.add(token)

    def draft(self, context: DraftContext, limit: int) -> list[int]:
        """At most `limit` tokens, from the source that promises the most tokens for the time."""
        limit = min(limit, len(self._costs) - 1)
        best: list[DraftToken] = []
        best_rate = _MIN_SPEEDUP
        for source in self._sources:
            if (estimate := source.estimate(context)) is None:
                drafts = [draft for _, draft in zip(range(limit), source.draft(context), strict=False)]
                count, rate = self._best_count((draft.acceptance for draft in drafts), 0)
                if rate > best_rate:
                    best, best_rate = drafts[:count], rate
            elif (rate := self._best_count([estimate.acceptance] * limit, estimate.token_cost)[1]) > best_rate:
                best, best_rate = self._draft_until_unprofitable(source.draft(context), estimate, rate, limit), rate
        return [draft.token for draft in best]

    def _best_count(self, acceptances: Iterable[float], token_cost: float) -> tuple[int, float]:
        """How many drafts give the most tokens for each plain step's time, and that rate."""
        best_count, best_rate = 0, 1.0
        all_accepted = tokens = cost = 1.0
        for count, acceptance in enumerate(acceptances, 1):
            more_tokens, more_cost = self._marginal(count, all_accepted, acceptance)
            tokens, cost, all_accepted = tokens + more_tokens, cost + more_cost + token_cost, all_accepted * acceptance
            if tokens / cost > best_rate:
                best_count, best_rate = count, tokens / cost
        return best_count, best_rate

    def _marginal(self, count: int, all_accepted: float, acceptance: float) -> tuple[float, float]:
        """The tokens and the time that the `count`th draft token adds, if those before it are `all_accepted`.

        If it is rejected, a checkpoint is restored, and a step with no drafts runs the accepted tokens again. That
        step gives a token too.
        """
        verifying = self._costs[count] - self._costs[count - 1]
        if not (checkpoint := self._checkpoint):
            return all_accepted * acceptance, verifying
        undoing = all_accepted * (1 - acceptance) * (checkpoint.restoring + self._costs[count])
        return all_accepted, verifying + undoing + checkpoint.taking * (count == 1)

    def _draft_until_unprofitable(
        self, drafts: Iterator[DraftToken], estimate: DraftEstimate, rate: float, limit: int
    ) -> list[DraftToken]:
        """Time is worth `rate` tokens a plain step. A source that is sure goes on, and one in doubt stops."""
        taken: list[DraftToken] = []
        all_accepted = 1.0

        def is_profitable(acceptance: float, cost: float) -> bool:
            more_tokens, more_cost = self._marginal(len(taken) + 1, all_accepted, acceptance)
            return more_tokens > rate * (cost + more_cost)

        for draft in drafts:
            if not is_profitable(draft.acceptance, 0):  # drafting it is paid for already
                break
            taken.append(draft)
            all_accepted *= draft.acceptance
            if len(taken) == limit or not is_profitable(estimate.acceptance, estimate.token_cost):
                break
        return taken
