"""Keeps the model in step with the results, and picks the candidates with the highest expected improvement."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from tunefleet.core.values import Array, Config
from tunefleet.search.strategies.base import Strategy
from tunefleet.search.strategies.guided.candidates import Candidates
from tunefleet.search.strategies.guided.gaussian import (
    TOTAL_WEIGHT,
    GaussianProcess,
    Similarity,
    expected_improvement,
    normal_scores,
    standardised,
)
from tunefleet.search.strategies.guided.priors import HintPrior, score_prior, trust
from tunefleet.search.strategies.hints import FEWEST_RESULTS, MOST_HINTS, Hint

_STARTS, _HINTED_STARTS, _FEWEST_TO_MODEL = 8, 4, 4
_MODELLED, _MODELLED_PENDING, _CAPACITY = 224, 48, 352
_FIRST_FIT, _FIT_GROWTH = 16, 1.4
_LEADERS, _PLANS_PER_DRAW, _HOPEFULS = 5, 6, 500
_SCORE_POWER = 1.5
_LARGEST_BATCH, _REMEMBERED = 4096, 12_000

Point = tuple[int, ...]


class Planner:
    """`times` and `pending` are the strategy's own, in the order in which they came. A failure's time is infinite.

    Its cost is bounded: the process holds the best results, the latest and a sample of the rest. With many results or
    many trials in flight, one pass over the candidates gives many proposals.
    """

    _similarity: Similarity
    _untried: Array
    _views: Array
    """The opinions as a matrix, with a row for each."""
    _numbers: dict[Point, int]
    """The position in `times` of each result that the process holds."""

    def __init__(self, strategy: Strategy, times: dict[Point, float], pending: dict[Point, None]) -> None:
        self._strategy, self._space, self._times, self._pending = strategy, strategy.space, times, pending
        self._random = np.random.default_rng([abs(strategy.seed), strategy.seed < 0])
        self._candidates = Candidates(self._space, self._random)
        self._priors: dict[Hint, HintPrior] = {}
        self._opinions: dict[Hint | None, Array] = {}
        self._process: GaussianProcess | None = None
        self._modelled: dict[Point, int] = {}
        self._seen = self._plans = self._fitted_at = 0
        self._best = math.inf
        self._forgotten = np.empty(0, np.int64)
        self._hopefuls = self._candidates.sample[:0]
        self._update_priors()
        self._starts = itertools.chain(self._advised_starts(), self._random_starts())

    def plan(self) -> list[Config]:
        """Return the next proposals, or none if no candidate is left."""
        if len(self._times) > _REMEMBERED:
            self._forget()
        results, pending = len(self._times), len(self._pending)
        if results < _FEWEST_TO_MODEL or results + pending < _STARTS:
            return list(itertools.islice(self._starts, 1))
        for_many_in_flight = pending // 4 if pending > 16 else 1
        for_many_results = (results + len(self._forgotten)) // 32 if results > 512 else 1
        batch = min(_LARGEST_BATCH, max(for_many_in_flight, for_many_results))
        scores = normal_scores(np.fromiter(self._times.values(), np.float64, results))
        if not self._catch_up():
            self._rebuild(scores)
        assert self._process
        mean, best = self._predict(scores)
        gain = np.where(self._untried, expected_improvement(mean, self._process.deviation, best), -np.inf)
        picks = [int(gain.argmax())]
        if batch > 1:
            draws = mean + self._process.deviation * self._random.standard_normal(len(mean), np.float32)
            picks += np.argsort(np.where(self._untried, draws, np.inf))[: batch - 1].tolist()
        if not self._candidates.whole:
            self._hopefuls = self._candidates.points[np.argsort(-gain)[:_HOPEFULS]]
        picks = [pick for pick in dict.fromkeys(picks) if self._untried[pick]]
        self._untried[picks], self._plans = False, self._plans + 1
        return [self._space.at(self._candidates.points[pick]) for pick in picks]

    def _forget(self) -> None:
        """Keep the best results and a sample. Of the others, keep only a hash that says they were tried."""
        points, order = list(self._times), np.argsort(list(self._times.values()), kind="stable")
        rest = self._random.permutation(order[_REMEMBERED // 8 :])
        dropped = [points[number] for number in rest[_REMEMBERED // 8 :]]
        for point in dropped:
            del self._times[point]
        hashes = self._candidates.hashes(np.array(dropped, np.int32))
        self._forgotten = np.sort(np.r_[self._forgotten, np.sort(hashes)], kind="stable")
        self._process = None

    def _advised_starts(self) -> list[Config]:
        """Take turns between the best config by all opinions together, and each hint's own."""
        if not self._opinions:
            return []
        space, starts = self._space, list[Config]()
        consensus = np.argsort(np.mean(list(self._opinions.values()), axis=0), kind="stable")
        advisers = [
            map(space.at, self._candidates.sample[consensus]),
            *map(self._favourites, filter(None, self._opinions)),
        ]
        for adviser in itertools.islice(itertools.cycle(advisers), _HINTED_STARTS if advisers[1:] else 1):
            new = (each for each in adviser if space.key(each) not in self._strategy.taken and each not in starts)
            starts += itertools.islice(new, 1)
        return starts

    def _random_starts(self) -> Iterator[Config]:
        """Each size that is a power of two makes a config four times as likely. A score says more, if there is one."""
        sample = self._candidates.sample
        roundness = self._candidates.features.roundness(self._space.columns(sample), len(sample))
        liking = roundness * math.log(4)
        if self._space.score:  # The chance falls with a power of the rank.
            liking = -_SCORE_POWER * np.log(1 + score_prior(self._space, sample, sample) + 1 / len(sample))
        keys = liking + self._random.gumbel(size=len(sample))
        return map(self._space.at, sample[np.argsort(-keys)])

    def _favourites(self, hint: Hint) -> Iterator[Config]:
        """Return a hint's best configs as far as this space has them, and then those most like them."""
        space, order = self._space, np.argsort(self._opinions[hint], kind="stable")
        shared = ({name: each[name] for name in space.names if name in each} for each in self._priors[hint].leaders)
        own = (space.listed(config) for config in shared if config in space)
        return itertools.chain(own, map(space.at, self._candidates.sample[order]))

    def _update_priors(self) -> bool:
        """Take in hints that are new or have grown by half, and return whether there were any."""
        hints = [each for each in self._strategy.hints() if len(each.results) >= FEWEST_RESULTS][:MOST_HINTS]
        sizes = {hint: prior.size for hint, prior in self._priors.items()}
        due = [hint for hint in hints if len(hint.results) >= 1.5 * sizes.get(hint, 0)]
        self._priors = {hint: self._priors[hint] for hint in hints if hint in self._priors}
        for hint in due:
            self._priors[hint] = HintPrior(hint, self._candidates.features)
        wanted: list[Hint | None] = [hint for hint, prior in self._priors.items() if prior.is_informative]
        if self._space.score:
            wanted.append(None)
        changed = wanted != list(self._opinions) or any(hint in wanted for hint in due)
        self._opinions = {
            key: self._opinion(key) if key in due or key not in self._opinions else self._opinions[key]
            for key in wanted
        }
        self._strategy.learned_from.update(dict.fromkeys(hint for hint in wanted if hint))
        return changed

    def _opinion(self, hint: Hint | None) -> Array:
        """Return the standardised opinion of a hint, or of the workload's score, on each candidate."""
        candidates = self._candidates
        if hint is None:
            return standardised(score_prior(self._space, candidates.points, candidates.sample))
        return standardised(self._priors[hint](candidates.encoded))

    def _find(self, points: list[Point]) -> Array:
        table = np.array(points, np.int32).reshape(len(points), len(self._space.axes))
        return self._candidates.find(self._candidates.hashes(table))

    def _catch_up(self) -> bool:
        """Add what is new to the process. Return False if it has to be built anew."""
        process, results = self._process, len(self._times)
        if self._update_priors():
            self._fitted_at = 0
        if process is None or self._fit_is_due:
            return False
        fresh = list(itertools.islice(reversed(self._times), results - self._seen))[::-1]
        latest = list(itertools.islice(reversed(self._pending), _MODELLED_PENDING))[::-1]
        new = [point for point in fresh + latest if point not in self._modelled]
        improved = min((self._times[point] for point in fresh), default=math.inf) < self._best
        places = self._find(new)
        if len(new) > min(process.room, 32) or (places < 0).any():
            return False
        if not self._candidates.whole and (improved or self._plans >= _PLANS_PER_DRAW):
            return False
        self._untried[places] = False
        for point, place in zip(new, places.tolist(), strict=True):
            self._modelled[point] = len(process.rows)
            process.add(place)
        self._numbers.update(zip(fresh, itertools.count(self._seen)))
        self._seen = results
        return True

    def _rebuild(self, scores: Array) -> None:
        candidates, points, results = self._candidates, list(self._times), len(self._times)
        order = np.argsort(scores, kind="stable")
        chosen = np.arange(results)
        if results > _MODELLED:
            others = self._random.choice(results, _MODELLED // 4, replace=False)
            chosen = np.unique(np.r_[order[: _MODELLED // 2], chosen[-_MODELLED // 4 :], others])
        modelled = [points[number] for number in chosen] + list(self._pending)[-_MODELLED_PENDING:]
        if not candidates.whole:
            leaders = np.array([points[number] for number in order[:_LEADERS]], np.int32)
            candidates.draw(
                np.concatenate([np.array(modelled, np.int32), self._hopefuls]),
                np.concatenate([leaders, self._hopefuls[:1]]),
            )
            self._opinions = {key: self._opinion(key) for key in self._opinions}
        self._untried = np.isin(np.arange(len(candidates.points)), self._find([*points, *self._pending]), invert=True)
        if len(self._forgotten):
            hashes = candidates.hashes(candidates.points)
            self._untried &= self._forgotten.take(np.searchsorted(self._forgotten, hashes), mode="clip") != hashes
        self._views = np.array(list(self._opinions.values()), np.float32).reshape(-1, len(candidates.points))
        spans = np.maximum(np.ptp(self._views, axis=1, keepdims=True), 1e-6)
        features = np.c_[candidates.encoded, ((self._views - self._views.min(axis=1, keepdims=True)) / spans).T]
        rows = self._find(modelled)
        if self._fit_is_due:
            self._fit(features, rows[: len(chosen)], scores[chosen])
        self._process = GaussianProcess(self._similarity, features, rows.tolist(), _CAPACITY)
        self._modelled = {point: number for number, point in enumerate(modelled)}
        self._numbers = {points[number]: number for number in chosen.tolist()}
        self._seen, self._plans, self._best = results, 0, self._times[points[order[0]]]

    @property
    def _fit_is_due(self) -> bool:
        return not self._fitted_at or len(self._times) >= max(_FIRST_FIT, _FIT_GROWTH * self._fitted_at)

    def _fit(self, features: Array, places: Array, scores: Array) -> None:
        shares = np.r_[self._candidates.features.shares, np.ones(len(self._views))]
        units = self._candidates.features.units + len(self._views)
        self._similarity = Similarity(shares * TOTAL_WEIGHT / max(1, units))
        self._fitted_at = len(self._times)
        if self._fitted_at >= _FIRST_FIT:
            self._similarity = self._similarity.fitted(features[places], self._residuals(places, scores)[0])

    def _residuals(self, places: Array, scores: Array) -> tuple[Array, Array]:
        """Return what the priors leave unexplained of these results, and the priors' mean for every candidate."""
        targets, centres = standardised(scores), self._views[:, places].mean(axis=1)
        weights = trust(self._views[:, places].T - centres, targets).astype(np.float32)
        expected = weights @ self._views - weights @ centres
        return targets - expected[places], expected

    def _predict(self, scores: Array) -> tuple[Array, float]:
        """Return the mean for every candidate, and the value to beat."""
        assert self._process
        rows = np.array(self._process.rows)
        finished = np.array([self._modelled[point] for point in self._numbers])
        residuals, expected = self._residuals(rows[finished], scores[list(self._numbers.values())])
        mean = expected + self._process.mean(finished, residuals)
        # What is in flight is believed to be as good as predicted, or the same hope would be proposed again.
        return mean, float(np.r_[residuals + expected[rows[finished]], np.delete(mean[rows], finished)].min())
