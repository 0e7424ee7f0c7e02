"""The ranking for any objective but time alone. With one goal, the front has one config."""

import statistics
from bisect import insort
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tunefleet.core.results import Result
from tunefleet.core.values import Config, Key
from tunefleet.search.messages import Finalist, FinalOrder
from tunefleet.search.objectives import Judge, dominates, measured_in
from tunefleet.search.ranking.base import Leader, Ranking
from tunefleet.search.ranking.drift import DriftWatch
from tunefleet.search.ranking.final_front import decide_front
from tunefleet.search.ranking.winner import Winner
from tunefleet.search.space.space import Space

_KEPT = 1000
_LARGEST_FRONT = 64
_FEWEST_RUNNERS_UP = 5
_MOST_RUNNERS_UP = 12
_MOST_REMATCHES = 2
_WORTH_A_REMATCH = 0.05
"""A config that was left out of a final gets into another if it leads by this share, now that the lucky have fallen."""


class Front(Ranking):
    def __init__(self, space: Space, default: Config | None, drift: DriftWatch, judge: Judge) -> None:
        super().__init__(space, default, drift, judge)
        self._remeasured: set[Key] = set()
        self._rematches = 0

    def add(self, config: Config, result: Result, worker: str) -> None:
        time_ms = result.time_ms
        if time_ms is None or self._is_barred(config):
            return
        rank_ms = time_ms / self._drift.slowness.get(worker, 1)
        outcome = self._judge.outcome(config, measured_in(result, rank_ms))
        if outcome.standing is None:
            return
        insort(self.ranked, Leader(outcome.standing, rank_ms, time_ms, config, metrics=outcome.metrics))
        if config == self._default:
            self.default_ms = time_ms
        if len(self.ranked) > 2 * _KEPT:
            front, others = _split(self.ranked)
            self.ranked = sorted([*_spread(front, _KEPT), *others][:_KEPT])

    def best_so_far(self) -> Leader | None:
        return next(iter(self.ranked), None)

    def final(self, study: str) -> FinalOrder | None:
        """The runners-up may have been unlucky in the search, so some go to the final with the front."""
        if not self.ranked:
            return None
        front, others = _split(self.ranked)
        runners_up = min(max(len(front), _FEWEST_RUNNERS_UP), _MOST_RUNNERS_UP)
        finalists = [*_spread(front, _LARGEST_FRONT), *others[:runners_up]]
        configs, baseline = self._with_default([leader.config for leader in finalists])
        return FinalOrder(study, configs, baseline)

    def review(self, final: FinalOrder, finalists: Sequence[Finalist | None]) -> bool:
        has_unfit = self._bar_unfit(final, finalists)
        was_thinned = len(_split(self.ranked)[0]) > _LARGEST_FRONT
        losses = {}
        for config, finalist in zip(final.configs, finalists, strict=True):
            if finalist and not self._is_barred(config):
                standing = self._judge.outcome(config, measured_in(finalist.result)).standing
                assert standing
                losses[self._space.key(config)] = standing
        self._take_in(losses)
        if has_unfit:
            return self._has_outsider_ahead()
        self._rematches += 1
        return self._rematches <= _MOST_REMATCHES and not was_thinned and self._has_outsider_ahead()

    def _take_in(self, losses: dict[Key, tuple[float, ...]]) -> None:
        """Rank the finalists by their new losses, with what has changed for all of them divided out."""
        by_key = {self._space.key(leader.config): leader for leader in self.ranked}
        keys = [key for key in losses if key in by_key]
        if not keys:
            return
        before = zip(*(by_key[key].losses for key in keys), strict=True)
        after = zip(*(losses[key] for key in keys), strict=True)
        levels = [_level(old, new) for old, new in zip(before, after, strict=True)]
        for key in keys:
            levelled = tuple(loss / level for loss, level in zip(losses[key], levels, strict=True))
            by_key[key] = replace(by_key[key], losses=levelled)
        self._remeasured.update(keys)
        self.ranked = sorted(by_key.values())

    def _has_outsider_ahead(self) -> bool:
        measured = [leader.losses for leader in self.ranked if self._space.key(leader.config) in self._remeasured]
        for leader in _split(self.ranked)[0]:
            doubted = [loss + abs(loss) * _WORTH_A_REMATCH for loss in leader.losses]
            if not any(dominates(losses, doubted) for losses in measured):
                return True
        return False

    def decide(self, final: FinalOrder, finalists: Sequence[Finalist]) -> Winner | None:
        entrants = zip(final.configs, finalists, strict=True)
        fit = [(config, finalist.result) for config, finalist in entrants if not self._is_barred(config)]
        return decide_front(fit, self._default, self._judge)


def _split(ranked: Sequence[Leader]) -> tuple[list[Leader], list[Leader]]:
    """Return the front, and the others by how few are ahead of them. Of equal ones, the faster is ahead."""
    if not ranked:
        return [], []
    losses = np.array([leader.losses for leader in ranked])
    # In their order, only an earlier one can be nowhere worse.
    ahead = np.array([(losses[:place] <= own).all(axis=1).sum() for place, own in enumerate(losses)])
    in_order = [ranked[place] for place in np.argsort(ahead, kind="stable")]
    size = int((ahead == 0).sum())
    return in_order[:size], in_order[size:]


def _spread(front: list[Leader], most: int) -> list[Leader]:
    """Of a front that is too large, return the best in each goal and then always the farthest from those taken."""
    if len(front) <= most:
        return front
    ranks = np.array([leader.losses for leader in front]).argsort(axis=0).argsort(axis=0)
    taken = list(dict.fromkeys(ranks.argmin(axis=0).tolist()))
    distances = np.min([abs(ranks - ranks[place]).sum(axis=1) for place in taken], axis=0)
    while len(taken) < most:
        taken.append(int(distances.argmax()))
        distances = np.minimum(distances, abs(ranks - ranks[taken[-1]]).sum(axis=1))
    return [front[place] for place in sorted(taken)]


def _level(before: Sequence[float], after: Sequence[float]) -> float:
    """Return the factor by which most of a goal's losses have changed, as in a slow spell."""
    ratios = [new / old for old, new in zip(before, after, strict=True) if old * new > 0]
    return statistics.median(ratios) if len(ratios) == len(before) > 2 else 1.0
