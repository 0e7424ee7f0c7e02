"""How much work one space may take: first to enumerate its groups, then to sample them, and in all."""

import math
from collections.abc import Mapping, Sequence

from tunefleet.search.expressions.parse import Scope
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.links import SECOND, Link, Tester

_EXACT_WORK, _SAMPLE_WORK, _MOST_WORK = 6 * SECOND, 2 * SECOND, 10 * SECOND
_SHORT_SAMPLE_WORK = 6 * SECOND
_FEW = 32
_SAMPLE_CELLS, _MOST_SAMPLED_ROWS = 8_000_000, 250_000


class Effort:
    """The groups share it, or many small ones would take as long as one large one."""

    def __init__(self, axes: Sequence[Axis], groups: Mapping[frozenset[int], Sequence[Link]], scope: Scope) -> None:
        self.tester = Tester(axes, scope)
        self.has_sampled = False
        links = [link for each in groups.values() for link in each]
        self._linked_axes = max(1, sum(len(members) for members, each in groups.items() if each))
        self._shares = self._linked_axes + sum(len(link.axes) for link in links)
        # The limit on rows bounds the work of a few steps, and whatever stays below it is promised to be exact.
        self._is_short = max(self._linked_axes, len(links)) <= _FEW
        self.sampled_rows = min(_MOST_SAMPLED_ROWS, _SAMPLE_CELLS // self._linked_axes)
        # Each link is tested about twice, so a hopeless space need not use its allowance up first.
        self._least_work = 2 * sum(link.overhead for link in links)

    def to_sample(self, links: Sequence[Link]) -> float:
        """Return the work for a step that applies these links to as many states as it can."""
        work = _SHORT_SAMPLE_WORK if self._is_short else _SAMPLE_WORK
        return work * (1 + sum(len(link.axes) for link in links)) / self._shares

    def to_stay_exact(self, is_large: bool) -> float:
        """Return the work that is left for that. A group that `is_large` already will hardly be enumerated."""
        if self._is_short and not is_large:
            return math.inf
        return 0 if self.has_sampled else _EXACT_WORK / (4 if is_large else 1) - self.tester.spent

    def require_more(self, link: Link) -> None:
        if not self._is_short and max(self._least_work, self.tester.spent) > _MOST_WORK:
            raise link.constraint.error(
                f"the constraints on {self._linked_axes:,} linked parameters take too much work, even for a sample. "
                "Use fewer or shorter constraints, or fewer values."
            )
