"""How much work one space may take: first to enumerate its groups, then to sample them, and in all."""

import math
from collections.abc import Mapping, Sequence

from tunefleet.search.expressions.parse import Scope
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.links import SECOND, Link, Tester

_EXACT_WORK = 6 * SECOND
_SAMPLE_WORK = 2 * SECOND
_MOST_WORK = 10 * SECOND
_SHORT_SPACE = 32
"""A space is short if it has at most this many linked axes, and this many links."""
_SHORT_SAMPLE_WORK = 6 * SECOND
_SAMPLE_CELLS = 8_000_000
_MOST_SAMPLED_ROWS = 250_000


class WorkAllowance:
    """A space's groups share it, or many small ones would take as long as one large one."""

    def __init__(self, axes: Sequence[Axis], groups: Mapping[frozenset[int], Sequence[Link]], scope: Scope) -> None:
        self.tester = Tester(axes, scope)
        self.has_sampled = False
        all_links = [link for links in groups.values() for link in links]
        linked_axes = sum(len(members) for members, links in groups.items() if links)
        self._linked_axes = max(1, linked_axes)
        self._shares = self._linked_axes + sum(len(link.axes) for link in all_links)
        # The limit on rows bounds the work of a few steps, and whatever stays below it is promised to be exact.
        self._is_short = max(self._linked_axes, len(all_links)) <= _SHORT_SPACE
        self.sampled_rows = min(_MOST_SAMPLED_ROWS, _SAMPLE_CELLS // self._linked_axes)
        # Each link is tested about twice, so a hopeless space need not use its allowance up first.
        self._least_work = 2 * sum(link.overhead for link in all_links)

    def to_sample(self, links: Sequence[Link]) -> float:
        """Return the work for a step that applies these links to as many states as it can."""
        work = _SHORT_SAMPLE_WORK if self._is_short else _SAMPLE_WORK
        shares = 1 + sum(len(link.axes) for link in links)
        return work * shares / self._shares

    def to_stay_exact(self, is_large: bool) -> float:
        """Return the work that is left for that. A group that `is_large` already will hardly be enumerated."""
        if self._is_short and not is_large:
            return math.inf
        if self.has_sampled:
            return 0
        if is_large:
            return _EXACT_WORK / 4 - self.tester.spent
        return _EXACT_WORK - self.tester.spent

    def require_more(self, link: Link) -> None:
        """Raise, naming this link, if the allowance is used up."""
        if not self._is_short and max(self._least_work, self.tester.spent) > _MOST_WORK:
            raise link.constraint.error(
                f"the constraints on {self._linked_axes:,} linked parameters take too much work, even for a sample. "
                "Use fewer or shorter constraints, or fewer values."
            )
