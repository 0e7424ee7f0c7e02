"""Keeps the models in step with the results, and picks the candidates with the highest expected improvement."""

import itertools
import math
from collections.abc import Reversible

import numpy as np

from tunefleet.core.values import Array, Config
from tunefleet.search.strategies.base import Cost, Outlook, Strategy
from tunefleet.search.strategies.guided.advice import Advice
from tunefleet.search.strategies.guided.aim import Aim
from tunefleet.search.strategies.guided.candidates import Candidates, Point, find_sorted
from tunefleet.search.strategies.guided.costs import CostModel
from tunefleet.search.strategies.guided.following import Following
from tunefleet.search.strategies.guided.gaussian import Similarity
from tunefleet.search.strategies.guided.surrogate import Belief, Surrogate, fitted

STARTS = 8
_FEWEST_TO_MODEL = 4
_MOST_PICKED_SINGLY = 17
_LARGEST_BATCH = 4096
_REMEMBERED = 12_000
_THRIFT = 2.0
"""The power of its cost by which a candidate's expected improvement is divided."""
# What a process holds when it is built, and by how much it may grow at once.
_MODELLED = 224
_MODELLED_PENDING = 48
_MOST_ADDED_AT_ONCE = 32

# The similarity is fitted at this many results, and again whenever they have grown by this factor.
_FIRST_FIT = 16
_FIT_GROWTH = 1.4

# In a space that is too large to score whole, the candidates are drawn anew from time to time.
_LEADERS = 5
_HOPEFULS = 500


class Planner:
    """`pending` and `costs` are the strategy's own, oldest first. Each of the aim's measures has a process.

    Its cost is bounded: all processes hold the same best results, the latest and a sample of the rest. With many
    results or many trials in flight, one pass over the candidates gives many proposals.
    """

    # These are set whenever the process is built.
    _similarities: list[Similarity]
    _untried: Array
    """A mask of the candidates."""
    _process_rows: dict[Point, int]
    """The position in the process of each point that it holds, be it finished or pending."""
    _result_numbers: dict[Point, int]
    """The position in the aim's `losses` of each result that the process holds."""

    def __init__(self, strategy: Strategy, aim: Aim, pending: dict[Point, None], costs: dict[Point, Cost]) -> None:
        self._space = strategy.space
        self._aim = aim
        self._losses = aim.losses
        self._pending = pending
        self._random = np.random.default_rng([abs(strategy.seed), strategy.seed < 0])
        self._candidates = Candidates(self._space, self._random)
        self._advice = Advice(strategy, self._candidates)
        self._cost_model = CostModel(self._space, self._candidates, costs)
        self._starts = self._advice.starts(self._random)
        self._following = None
        if self._advice.is_followed:
            self._following = Following(self._space, self._advice.advised, aim.losses, pending, self._random)
        self._surrogates: list[Surrogate] = []
        self._results_seen = 0
        self._results_at_fit = 0
        self._plans = 0
        self._plans_since_build = 0
        self._best_at_build = math.inf
        self._forgotten = np.empty(0, np.int64)
        """The sorted hashes of the results that were dropped from the aim's `losses`."""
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
        self._plans += 1
        self._plans_since_build += 1
        return [self._space.at(self._candidates.points[pick]) for pick in picks]

    def outlook(self) -> Outlook:
        results = len(self._losses) + len(self._forgotten)
        correct = int(np.isfinite(self._aim.values()[0]).sum())
        if not self._has_enough_to_model or correct < _FEWEST_TO_MODEL:
            return Outlook(results, correct)
        if self._following and self._following.holds:
            return Outlook(results, correct, is_foreseen=not self._following.untried())
        gains = self._aim.log_gains(self._update())[self._untried]
        worth = self._aim.worth()
        if worth == math.inf:
            return Outlook(results, correct)
        return Outlook(results, correct, worth * math.exp(gains.max(initial=-math.inf)))

    @property
    def _has_enough_to_model(self) -> bool:
        results = len(self._losses)
        return results >= _FEWEST_TO_MODEL and results + len(self._pending) >= STARTS

    def _update(self) -> list[Belief]:
        """Bring the processes up to date, and return what they believe."""
        if len(self._losses) > _REMEMBERED:
            self._forget()
        values = self._aim.values()
        scores = self._aim.scores(values)
        if not self._catch_up():
            self._rebuild(values, scores)
        finished = np.array([self._process_rows[point] for point in self._result_numbers])
        numbers = list(self._result_numbers.values())
        measures = zip(self._surrogates, values[:, numbers], scores[:, numbers], strict=True)
        return [surrogate.belief(finished, own_values, own_scores) for surrogate, own_values, own_scores in measures]

    def _pick(self, beliefs: list[Belief], batch: int) -> list[int]:
        """Return the candidate that gains most for its cost. The rest of a batch are the best of a random draw."""
        gain = self._aim.log_gains(beliefs) - _THRIFT * self._cost_model.log_costs()
        gain[~self._untried] = -np.inf
        picks = [int(np.where(self._choices(beliefs), gain, -np.inf).argmax())]
        if batch > 1:
            draws = self._aim.drawn_losses(beliefs, self._random)
            best_first = np.argsort(np.where(self._untried, draws, np.inf))
            picks += best_first[:batch].tolist()
        if not self._candidates.whole:
            self._hopefuls = self._candidates.points[np.argsort(-gain)[:_HOPEFULS]]
        return [pick for pick in dict.fromkeys(picks) if self._untried[pick]][:batch]

    def _choices(self, beliefs: list[Belief]) -> Array:
        """Return a mask of the candidates among which this plan picks its first."""
        centres = self._aim.centres(beliefs, self._plans)
        if not centres:
            return self._untried
        held = list(self._result_numbers)
        near = self._untried & self._candidates.one_change_from(self._candidates.find([held[each] for each in centres]))
        return near if near.any() else self._untried

    def _batch_size(self, wanted: int) -> int:
        size = 1
        if len(self._pending) + wanted > _MOST_PICKED_SINGLY:
            size = max(wanted, len(self._pending) // 4)
        if len(self._losses) > 512:
            all_results = len(self._losses) + len(self._forgotten)
            size = max(size, all_results // 32)
        return min(size, _LARGEST_BATCH)

    def _forget(self) -> None:
        """Keep the best results and a sample. Of the others, keep only a hash that says they were tried."""
        points = list(self._losses)
        best_first = self._aim.best_first(self._aim.values(), self._random)
        kept_of_each_kind = _REMEMBERED // 8
        rest = self._random.permutation(best_first[kept_of_each_kind:])
        dropped = [points[number] for number in rest[kept_of_each_kind:]]
        for point in dropped:
            self._aim.forget(point)
        hashes = self._candidates.hashes(np.array(dropped, np.int32))
        # A stable sort merges two sorted runs in linear time.
        self._forgotten = np.sort(np.r_[self._forgotten, np.sort(hashes)], kind="stable")
        self._surrogates = []

    def _catch_up(self) -> bool:
        """Add what is new to the processes. Return False if they have to be built anew."""
        if self._advice.update():
            self._results_at_fit = 0
        processes = [surrogate.process for surrogate in self._surrogates]
        if not processes or self._fit_is_due:
            return False
        fresh = _last(len(self._losses) - self._results_seen, self._losses)
        if self._draw_is_due(fresh):
            return False
        pending = _last(_MODELLED_PENDING, self._pending)
        new = [point for point in fresh + pending if point not in self._process_rows]
        places = self._candidates.find(new)
        if len(new) > min(processes[0].room, _MOST_ADDED_AT_ONCE) or (places < 0).any():
            return False
        self._untried[places] = False
        for point, place in zip(new, places.tolist(), strict=True):
            self._process_rows[point] = len(processes[0].rows)
            for process in processes:
                process.add(place)
        for number, point in enumerate(fresh, start=self._results_seen):
            self._result_numbers[point] = number
        self._results_seen = len(self._losses)
        return True

    def _draw_is_due(self, fresh: list[Point]) -> bool:
        if self._candidates.whole:
            return False
        has_new_leader = any(self._losses[point] < self._best_at_build for point in fresh)
        return has_new_leader or self._plans_since_build >= self._aim.plans_per_draw

    @property
    def _fit_is_due(self) -> bool:
        if not self._results_at_fit:
            return True
        return len(self._losses) >= max(_FIRST_FIT, _FIT_GROWTH * self._results_at_fit)

    def _rebuild(self, values: Array, scores: Array) -> None:
        points = list(self._losses)
        best_first = self._aim.best_first(values, self._random)
        chosen = self._choose_results(best_first)
        modelled = [points[number] for number in chosen] + _last(_MODELLED_PENDING, self._pending)
        if not self._candidates.whole:
            self._draw(modelled, leaders=[points[number] for number in best_first[:_LEADERS]])
        self._untried = self._find_untried()
        self._build_surrogates(self._candidates.find(modelled), scores[:, chosen])
        self._process_rows = {point: row for row, point in enumerate(modelled)}
        self._result_numbers = {points[number]: number for number in chosen.tolist()}
        self._results_seen = len(points)
        self._plans_since_build = 0
        self._best_at_build = min(self._losses.values())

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
        tried = candidates.find([*self._losses, *self._pending])
        untried = np.isin(np.arange(len(candidates.points)), tried, invert=True)
        if len(self._forgotten):
            _, is_forgotten = find_sorted(self._forgotten, candidates.hashes(candidates.points))
            untried &= ~is_forgotten
        return untried

    def _build_surrogates(self, places: Array, scores: Array) -> None:
        """The first places are those of the results that have these scores. The others are in flight."""
        opinions = self._advice.matrix()
        features = self._features(opinions)
        # The advice is about the first goal. To the other measures it is only a feature.
        advice = [opinions] + [opinions[:0]] * (len(scores) - 1)
        if self._fit_is_due:
            self._fit(features, places[: scores.shape[1]], scores, advice)
        self._surrogates = []  # They are large, so the old ones go first.
        for similarity, own_advice in zip(self._similarities, advice, strict=True):
            self._surrogates.append(Surrogate(similarity, own_advice, features, places))

    def _features(self, opinions: Array) -> Array:
        """Return the candidates' own features, and each opinion as one more that runs from 0 to 1."""
        lows = opinions.min(axis=1, keepdims=True)
        spans = np.maximum(np.ptp(opinions, axis=1, keepdims=True), 1e-6)
        from_opinions = (opinions - lows) / spans
        return np.asarray(np.c_[self._candidates.encoded, from_opinions.T])

    def _fit(self, features: Array, places: Array, scores: Array, advice: list[Array]) -> None:
        opinions = len(advice[0])
        shares = np.r_[self._candidates.features.shares, np.ones(opinions)]
        start = Similarity.unfitted(shares, self._candidates.features.units + opinions)
        self._similarities = [start] * len(scores)
        self._results_at_fit = len(self._losses)
        if self._results_at_fit >= _FIRST_FIT:
            measures = zip(advice, scores, strict=True)
            self._similarities = [fitted(start, own_advice, features, places, row) for own_advice, row in measures]


def _last(count: int, points: Reversible[Point]) -> list[Point]:
    """Return the last points in their order, without a look at the others."""
    newest_first = list(itertools.islice(reversed(points), count))
    return newest_first[::-1]
