"""Keeps the model in step with the results, and picks the candidates with the highest expected improvement."""

import itertools
import math
from collections.abc import Reversible

import numpy as np

from tunefleet.core.values import Array, Config
from tunefleet.search.strategies.base import Cost, Outlook, Strategy
from tunefleet.search.strategies.guided.advice import Advice
from tunefleet.search.strategies.guided.candidates import Candidates, Point, find_sorted
from tunefleet.search.strategies.guided.costs import CostModel
from tunefleet.search.strategies.guided.following import Following
from tunefleet.search.strategies.guided.gaussian import (
    GaussianProcess,
    Similarity,
    log_expected_improvement,
    normal_scores,
    standardised,
)
from tunefleet.search.strategies.guided.priors import trust

STARTS = 8
_FEWEST_TO_MODEL = 4
_MOST_PICKED_SINGLY = 17
_LARGEST_BATCH = 4096
_REMEMBERED = 12_000
_THRIFT = 2.0
"""The power of its cost by which a candidate's expected improvement is divided."""
_MOST_A_RANK_IS_WORTH = 0.3

# What the process holds when it is built, how far it may grow, and by how much at once.
_MODELLED = 224
_MODELLED_PENDING = 48
_CAPACITY = 352
_MOST_ADDED_AT_ONCE = 32

# The similarity is fitted at this many results, and again whenever they have grown by this factor.
_FIRST_FIT = 16
_FIT_GROWTH = 1.4

# In a space that is too large to score whole, the candidates are drawn anew from time to time.
_PLANS_PER_DRAW = 6
_LEADERS = 5
_HOPEFULS = 500


class Planner:
    """`times`, `pending` and `costs` are the strategy's own, oldest first. A failure's time is infinite.

    Its cost is bounded: the process holds the best results, the latest and a sample of the rest. With many results or
    many trials in flight, one pass over the candidates gives many proposals.
    """

    # These are set whenever the process is built.
    _similarity: Similarity
    _untried: Array
    """A mask of the candidates."""
    _opinions: Array
    """The advice, with a row for each opinion."""
    _process_rows: dict[Point, int]
    """The position in the process of each point that it holds, be it finished or pending."""
    _result_numbers: dict[Point, int]
    """The position in `times` of each result that the process holds."""

    def __init__(
        self, strategy: Strategy, times: dict[Point, float], pending: dict[Point, None], costs: dict[Point, Cost]
    ) -> None:
        self._space = strategy.space
        self._times = times
        self._pending = pending
        self._random = np.random.default_rng([abs(strategy.seed), strategy.seed < 0])
        self._candidates = Candidates(self._space, self._random)
        self._advice = Advice(strategy, self._candidates)
        self._cost_model = CostModel(self._space, self._candidates, costs)
        self._starts = self._advice.starts(self._random)
        self._following = None
        if self._advice.is_followed:
            self._following = Following(self._space, self._advice.advised, times, pending, self._random)
        self._process: GaussianProcess | None = None
        self._results_seen = 0
        self._results_at_fit = 0
        self._plans_since_build = 0
        self._best_ms_at_build = math.inf
        self._forgotten = np.empty(0, np.int64)
        """The sorted hashes of the results that were dropped from `times`."""
        self._hopefuls = self._candidates.sample[:0]
        """The points with the highest gain in the last plan. The next draw keeps them."""

    def plan(self, wanted: int) -> list[Config]:
        """Return the next proposals, which may be more or fewer than are wanted, or none if no candidate is left."""
        if not self._has_enough_to_model:
            return list(itertools.islice(self._starts, 1))
        if self._following and self._following.holds and (changes := self._following.untried()):
            return [self._space.at(np.array(changes[0]))]
        picks = self._pick(self._update(), self._batch_size(wanted))
        self._untried[picks] = False
        self._plans_since_build += 1
        return [self._space.at(self._candidates.points[pick]) for pick in picks]

    def outlook(self) -> Outlook:
        results = len(self._times) + len(self._forgotten)
        correct = sum(map(math.isfinite, self._times.values()))
        if not self._has_enough_to_model or correct < _FEWEST_TO_MODEL:
            return Outlook(results, correct)
        if self._following and self._following.holds:
            return Outlook(results, correct, is_foreseen=not self._following.untried())
        scores = self._update()
        assert self._process
        mean, best = self._predict(scores)
        gains = log_expected_improvement(mean, self._process.deviation, best)[self._untried]
        # The model speaks of ranks. What a rank is worth shows in how far the best quarter's times lie apart.
        times_ms = sorted(self._times.values())
        worth = min(math.log(times_ms[correct // 4] / times_ms[0]), _MOST_A_RANK_IS_WORTH)
        return Outlook(results, correct, worth * math.exp(gains.max(initial=-math.inf)))

    @property
    def _has_enough_to_model(self) -> bool:
        results = len(self._times)
        return results >= _FEWEST_TO_MODEL and results + len(self._pending) >= STARTS

    def _update(self) -> Array:
        """Bring the process up to date, and return the results' scores."""
        if len(self._times) > _REMEMBERED:
            self._forget()
        scores = normal_scores(np.fromiter(self._times.values(), np.float64, len(self._times)))
        if not self._catch_up():
            self._rebuild(scores)
        return scores

    def _pick(self, scores: Array, batch: int) -> list[int]:
        """Return the candidate that gains most for its cost. The rest of a batch are the best of a random draw."""
        assert self._process
        mean, best = self._predict(scores)
        deviation = self._process.deviation
        gain = log_expected_improvement(mean, deviation, best) - _THRIFT * self._cost_model.log_costs()
        gain[~self._untried] = -np.inf
        picks = [int(gain.argmax())]
        if batch > 1:
            draws = mean + deviation * self._random.standard_normal(len(mean), np.float32)
            best_first = np.argsort(np.where(self._untried, draws, np.inf))
            picks += best_first[:batch].tolist()
        if not self._candidates.whole:
            self._hopefuls = self._candidates.points[np.argsort(-gain)[:_HOPEFULS]]
        return [pick for pick in dict.fromkeys(picks) if self._untried[pick]][:batch]

    def _batch_size(self, wanted: int) -> int:
        size = 1
        if len(self._pending) + wanted > _MOST_PICKED_SINGLY:
            size = max(wanted, len(self._pending) // 4)
        if len(self._times) > 512:
            all_results = len(self._times) + len(self._forgotten)
            size = max(size, all_results // 32)
        return min(size, _LARGEST_BATCH)

    def _forget(self) -> None:
        """Keep the best results and a sample. Of the others, keep only a hash that says they were tried."""
        points = list(self._times)
        best_first = np.argsort(list(self._times.values()), kind="stable")
        kept_of_each_kind = _REMEMBERED // 8
        rest = self._random.permutation(best_first[kept_of_each_kind:])
        dropped = [points[number] for number in rest[kept_of_each_kind:]]
        for point in dropped:
            del self._times[point]
        hashes = self._candidates.hashes(np.array(dropped, np.int32))
        # A stable sort merges two sorted runs in linear time.
        self._forgotten = np.sort(np.r_[self._forgotten, np.sort(hashes)], kind="stable")
        self._process = None

    def _catch_up(self) -> bool:
        """Add what is new to the process. Return False if it has to be built anew."""
        if self._advice.update():
            self._results_at_fit = 0
        process = self._process
        if process is None or self._fit_is_due:
            return False
        fresh = _last(len(self._times) - self._results_seen, self._times)
        if self._draw_is_due(fresh):
            return False
        pending = _last(_MODELLED_PENDING, self._pending)
        new = [point for point in fresh + pending if point not in self._process_rows]
        places = self._candidates.find(new)
        if len(new) > min(process.room, _MOST_ADDED_AT_ONCE) or (places < 0).any():
            return False
        self._untried[places] = False
        for point, place in zip(new, places.tolist(), strict=True):
            self._process_rows[point] = len(process.rows)
            process.add(place)
        for number, point in enumerate(fresh, start=self._results_seen):
            self._result_numbers[point] = number
        self._results_seen = len(self._times)
        return True

    def _draw_is_due(self, fresh: list[Point]) -> bool:
        if self._candidates.whole:
            return False
        has_new_leader = any(self._times[point] < self._best_ms_at_build for point in fresh)
        return has_new_leader or self._plans_since_build >= _PLANS_PER_DRAW

    @property
    def _fit_is_due(self) -> bool:
        if not self._results_at_fit:
            return True
        return len(self._times) >= max(_FIRST_FIT, _FIT_GROWTH * self._results_at_fit)

    def _rebuild(self, scores: Array) -> None:
        points = list(self._times)
        best_first = np.argsort(scores, kind="stable")
        chosen = self._choose_results(best_first)
        modelled = [points[number] for number in chosen] + _last(_MODELLED_PENDING, self._pending)
        if not self._candidates.whole:
            self._draw(modelled, leaders=[points[number] for number in best_first[:_LEADERS]])
        self._untried = self._find_untried()
        self._opinions = self._advice.matrix()
        features = self._features()
        places = self._candidates.find(modelled)
        if self._fit_is_due:
            self._fit(features, places[: len(chosen)], scores[chosen])
        self._process = GaussianProcess(self._similarity, features, places.tolist(), _CAPACITY)
        self._process_rows = {point: row for row, point in enumerate(modelled)}
        self._result_numbers = {points[number]: number for number in chosen.tolist()}
        self._results_seen = len(points)
        self._plans_since_build = 0
        self._best_ms_at_build = self._times[points[best_first[0]]]

    def _choose_results(self, best_first: Array) -> Array:
        """Return the numbers of the results to model: all, or else the best, the latest and some by chance."""
        every = np.arange(len(best_first))
        if len(every) <= _MODELLED:
            return every
        best = best_first[: _MODELLED // 2]
        latest = every[-_MODELLED // 4 :]
        others = self._random.choice(len(every), _MODELLED // 4, replace=False)
        return np.unique(np.concatenate([best, latest, others]))

    def _draw(self, modelled: list[Point], leaders: list[Point]) -> None:
        """Draw new candidates. The most hopeful of the old ones counts as a leader."""
        kept = np.concatenate([np.array(modelled, np.int32), self._hopefuls])
        centres = np.concatenate([np.array(leaders, np.int32), self._hopefuls[:1]])
        self._candidates.draw(kept, centres)
        self._advice.follow_draw()

    def _find_untried(self) -> Array:
        candidates = self._candidates
        tried = candidates.find([*self._times, *self._pending])
        untried = np.isin(np.arange(len(candidates.points)), tried, invert=True)
        if len(self._forgotten):
            _, is_forgotten = find_sorted(self._forgotten, candidates.hashes(candidates.points))
            untried &= ~is_forgotten
        return untried

    def _features(self) -> Array:
        """Return the candidates' own features, and each opinion as one more that runs from 0 to 1."""
        lows = self._opinions.min(axis=1, keepdims=True)
        spans = np.maximum(np.ptp(self._opinions, axis=1, keepdims=True), 1e-6)
        from_opinions = (self._opinions - lows) / spans
        return np.asarray(np.c_[self._candidates.encoded, from_opinions.T])

    def _fit(self, features: Array, places: Array, scores: Array) -> None:
        shares = np.r_[self._candidates.features.shares, np.ones(len(self._opinions))]
        units = self._candidates.features.units + len(self._opinions)
        self._similarity = Similarity.unfitted(shares, units)
        self._results_at_fit = len(self._times)
        if self._results_at_fit >= _FIRST_FIT:
            residuals, _ = self._residuals(places, scores)
            self._similarity = self._similarity.fitted(features[places], residuals)

    def _residuals(self, places: Array, scores: Array) -> tuple[Array, Array]:
        """Return what the opinions leave unexplained of these results, and what they expect of every candidate."""
        targets = standardised(scores)
        opinions = self._opinions[:, places]
        centres = opinions.mean(axis=1)
        weights = trust(opinions.T - centres, targets).astype(np.float32)
        expected = weights @ self._opinions - weights @ centres
        return targets - expected[places], expected

    def _predict(self, scores: Array) -> tuple[Array, float]:
        """Return the mean for every candidate, and the value to beat."""
        assert self._process
        places = np.array(self._process.rows)
        finished = np.array([self._process_rows[point] for point in self._result_numbers])
        finished_scores = scores[list(self._result_numbers.values())]
        residuals, expected = self._residuals(places[finished], finished_scores)
        mean = expected + self._process.mean(finished, residuals)
        measured = residuals + expected[places[finished]]
        # What is in flight is believed to be as good as predicted, or the same hope would be proposed again.
        believed = np.delete(mean[places], finished)
        return mean, float(np.r_[measured, believed].min())


def _last(count: int, points: Reversible[Point]) -> list[Point]:
    """Return the last points in their order, without a look at the others."""
    newest_first = list(itertools.islice(reversed(points), count))
    return newest_first[::-1]
