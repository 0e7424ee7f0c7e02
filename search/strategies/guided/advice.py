"""Keeps the opinions of a study's hints and its workload's score on the candidates, and the starts that they advise."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from tunefleet.core.values import Array, Config
from tunefleet.search.strategies.base import Strategy
from tunefleet.search.strategies.guided.candidates import Candidates
from tunefleet.search.strategies.guided.gaussian import standardised
from tunefleet.search.strategies.guided.priors import HintPrior, score_prior
from tunefleet.search.strategies.hints import FEWEST_RESULTS, MOST_HINTS, Hint

_HINTED_STARTS = 4
_REFIT_GROWTH = 1.5
_SCORE_POWER = 1.5

_Source = Hint | None
"""Where an opinion comes from. None stands for the workload's score."""


class Advice:
    """An opinion is a standardised number for each candidate, lower being faster."""

    def __init__(self, strategy: Strategy, candidates: Candidates) -> None:
        self._strategy = strategy
        self._space = strategy.space
        self._candidates = candidates
        self._priors: dict[Hint, HintPrior] = {}
        self._opinions: dict[_Source, Array] = {}
        self.is_followed = len(strategy.objective.goals) == 1 and strategy.has_neighbours()
        """If so, the hints choose all the starts, and none is random. They know of the first goal alone."""
        self.advised: list[Config] = []
        self.update()

    def matrix(self) -> Array:
        """Return a row for each opinion."""
        opinions = np.array(list(self._opinions.values()), np.float32)
        return opinions.reshape(-1, len(self._candidates.points))

    def update(self) -> bool:
        """Take in hints that are new or have grown by half, and return whether the opinions have changed."""
        refitted = self._update_priors()
        informative = [hint for hint, prior in self._priors.items() if prior.is_informative]
        # It is replaced and not changed, since another thread may be reading it.
        self._strategy.learned_from = self._strategy.learned_from | dict.fromkeys(informative)
        sources: list[_Source] = list(informative)
        if self._space.score:
            sources.append(None)
        has_changed = sources != list(self._opinions) or any(hint in informative for hint in refitted)
        earlier = self._opinions
        self._opinions = {}
        for source in sources:
            if source in earlier and source not in refitted:
                self._opinions[source] = earlier[source]
            else:
                self._opinions[source] = self._opinion(source)
        return has_changed

    def _update_priors(self) -> list[Hint]:
        """Keep a prior for each hint that is on offer, and return the hints whose priors were made anew."""
        usable = [hint for hint in self._strategy.hints() if len(hint.results) >= FEWEST_RESULTS]
        hints = usable[:MOST_HINTS]
        self._priors = {hint: self._priors[hint] for hint in hints if hint in self._priors}
        refitted = []
        for hint in hints:
            prior = self._priors.get(hint)
            if prior is None or len(hint.results) >= _REFIT_GROWTH * prior.size:
                self._priors[hint] = HintPrior(hint, self._candidates.features)
                refitted.append(hint)
        return refitted

    def follow_draw(self) -> None:
        """Form the opinions anew, after the candidates have changed."""
        self._opinions = {source: self._opinion(source) for source in self._opinions}

    def _opinion(self, source: _Source) -> Array:
        candidates = self._candidates
        if source is None:
            return standardised(score_prior(self._space, candidates.points, candidates.sample))
        return standardised(self._priors[source](candidates.encoded))

    def starts(self, random: np.random.Generator) -> Iterator[Config]:
        """Return the configs to try before there is a model. Call it before the candidates' first draw."""
        self.advised = self._advised_starts()
        return itertools.chain(self.advised, self._random_starts(random))

    def _advised_starts(self) -> list[Config]:
        """Take turns between the best config by all opinions together, and each hint's own."""
        if not self._opinions:
            return []
        hints = [source for source in self._opinions if source is not None]
        consensus = np.mean(list(self._opinions.values()), axis=0)
        advisers = [self._best_first(consensus), *(self._favourites(hint) for hint in hints)]
        turns = _HINTED_STARTS if hints else 1
        if self.is_followed:
            turns = self._strategy.first_design
        starts: list[Config] = []
        for adviser in itertools.islice(itertools.cycle(advisers), turns):
            for config in adviser:
                if self._space.key(config) not in self._strategy.taken and config not in starts:
                    starts.append(config)
                    break
        return starts

    def _favourites(self, hint: Hint) -> Iterator[Config]:
        """Yield a hint's best configs as far as this space has them, and then those most like them."""
        for leader in self._priors[hint].leaders:
            config = {name: leader[name] for name in self._space.names if name in leader}
            if config in self._space:
                yield self._space.listed(config)
        yield from self._best_first(self._opinions[hint])

    def _best_first(self, opinion: Array) -> Iterator[Config]:
        order = np.argsort(opinion, kind="stable")
        return map(self._space.at, self._candidates.sample[order])

    def _random_starts(self, random: np.random.Generator) -> Iterator[Config]:
        """Each size that is a power of two makes a config four times as likely. A score says more, if there is one."""
        sample = self._candidates.sample
        if self._space.score:  # The chance falls with a power of the rank.
            rank_as_share = 1 + score_prior(self._space, sample, sample) + 1 / len(sample)
            log_chances = -_SCORE_POWER * np.log(rank_as_share)
        else:
            roundness = self._candidates.features.roundness(self._space.columns(sample), len(sample))
            log_chances = roundness * math.log(4)
        # Sorting with Gumbel noise draws by these chances, without repeats.
        keys = log_chances + random.gumbel(size=len(sample))
        return map(self._space.at, sample[np.argsort(-keys)])
