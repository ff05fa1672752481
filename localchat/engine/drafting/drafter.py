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


class DraftSource(Protocol):
    """Serves one reply, and learns from it alone, so that a repeated request takes the same steps."""

    def add(self, token: int) -> None:
        """The reply's next token, whether or not it was drafted."""

    def estimate(self, context: DraftContext) -> DraftEstimate | None:
        """None if its drafts cost nothing, so that they can simply be looked at."""

    def draft(self, context: DraftContext) -> Iterator[DraftToken]:
        """Each is worked out only when it is asked for."""


class Drafter:
    def __init__(self, sources: Sequence[DraftSource], costs: Sequence[float], rollback_cost: float) -> None:
        """costs[n] is that of a step with n draft tokens, and `rollback_cost` that of undoing one, in plain steps."""
        self._sources, self._costs, self._rollback_cost = sources, costs, rollback_cost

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
        all_accepted = expected = 1.0
        for count, acceptance in enumerate(acceptances, 1):
            all_accepted *= acceptance
            expected += all_accepted
            rollback = (1 - all_accepted) * self._rollback_cost * self._costs[int(expected) - 1]
            rate = expected / (self._costs[count] + count * token_cost + rollback)
            if rate > best_rate:
                best_count, best_rate = count, rate
        return best_count, best_rate

    def _draft_until_unprofitable(
        self, drafts: Iterator[DraftToken], estimate: DraftEstimate, rate: float, limit: int
    ) -> list[DraftToken]:
        """Time is worth `rate` tokens a plain step. A source that is sure goes on, and one in doubt stops."""
        taken: list[DraftToken] = []
        all_accepted = 1.0

        def is_profitable(acceptance: float, cost: float) -> bool:
            verifying = self._costs[len(taken) + 1] - self._costs[len(taken)]
            return all_accepted * acceptance > rate * (
                cost + verifying + all_accepted * (1 - acceptance) * self._rollback_cost
            )

        for draft in drafts:
            if not is_profitable(draft.acceptance, 0):  # drafting it is paid for already
                break
            taken.append(draft)
            all_accepted *= draft.acceptance
            if len(taken) == limit or not is_profitable(estimate.acceptance, estimate.token_cost):
                break
        return taken
