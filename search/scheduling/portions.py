"""How many configs a worker is leased at once, and how many a strategy is asked for."""

from dataclasses import dataclass

from tunefleet.search.expressions.operators import ceil_div
from tunefleet.search.strategies.base import Strategy

# A strategy that is not adaptive is asked for a whole stretch of configs at once.
_STRETCH_PER_WORKER = 64
_LONGEST_STRETCH = 8192
_FIRST_LEAD_PER_WORKER = 4


@dataclass(frozen=True)
class Portions:
    """The sizes that suit a search as it stands."""

    strategy: Strategy
    team: int
    known: int
    """The results so far, stored ones included."""
    in_flight: int
    unbegun: int
    """The configs that are planned, and neither done nor in flight."""
    may_leave_some_untried: bool
    wanted_lead: int
    """How many configs the team gets through while a batch is made."""

    @property
    def order_matters(self) -> bool:
        """Whether results steer the search. They do not if every config will be tried anyway."""
        return self.strategy.adaptive and self.may_leave_some_untried

    @property
    def lead(self) -> int:
        """How many proposals should lie ready. They go stale, so they are few while results are."""
        return min(self.wanted_lead, _FIRST_LEAD_PER_WORKER * self.team + self.known // 4)

    @property
    def _rest_of_first_design(self) -> int:
        return self.strategy.first_design - self.known - self.in_flight

    def lease(self, appetite: int, builders: int, held: int) -> int:
        """Return how many configs to add to those that a worker holds, which may be none."""
        # Leases shrink towards the end, so that workers finish together.
        fair_share: int = ceil_div(self.unbegun, self.team)
        size = max(1, min(appetite, fair_share))
        if not self.order_matters:
            return size
        # What is in flight teaches nothing yet, so a worker holds little more than keeps its building cores busy.
        slack = self.known // (4 * self.team)
        if builders > 1:  # It is topped up after every result, and so needs no long lease.
            slack = min(slack, builders - 1 + slack // 8)
        share_of_first_design: int = ceil_div(self._rest_of_first_design, self.team)
        return min(size, max(0, builders + slack - held, share_of_first_design))

    def batch(self, lease_size: int, awaited: int) -> int:
        """Return how many configs to ask for, when workers are waiting for `awaited`."""
        if not self.strategy.adaptive:
            return min(_STRETCH_PER_WORKER * self.team, _LONGEST_STRETCH)  # Workers wait while it is drawn.
        if not self.order_matters:
            return max(self.lead, min(lease_size * self.team, _LONGEST_STRETCH))
        return max(1, self._rest_of_first_design, awaited + self.lead)
