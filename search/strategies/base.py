"""The strategy interface."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from tunefleet.core.results import Status
from tunefleet.core.values import Config, Key
from tunefleet.search.objectives import PLAIN, Outcome
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.hints import Hint, Hints


@dataclass(frozen=True)
class Cost:
    """How long a trial held its worker up: for its build, and for the rest."""

    build_ms: float
    run_ms: float


@dataclass(frozen=True)
class Outlook:
    """What a model has seen, and the share of the best loss that it expects the best untried config to save."""

    results: int = 0
    correct: int = 0
    gain: float = math.inf
    is_foreseen: bool = False
    """Whether its neighbours' advice has held against all the changes that were worth trying."""


class Strategy(ABC):
    """Chooses the configs to try. It only asks and tells, so parallelism and devices never enter it.

    A subclass writes `propose`, and `learn` if results change its mind.
    """

    adaptive = True
    """Whether results change later proposals. If so, it is asked for few configs at a time."""
    has_model = False
    """If so, it gives an `outlook`, and is asked from another thread."""
    first_design = 0
    """How many of the first configs it chooses without a look at any result."""

    def __init__(self, space: Space, seed: int) -> None:
        self.space = space
        self.seed = seed
        self.taken: set[Key] = set()
        """The keys of the configs that have been tried or are being tried."""
        self.objective = PLAIN
        """It is set before the first result or proposal."""
        self.hints: Hints = tuple
        """Results from other devices, problems and versions of the kernel. A strategy may ignore them."""
        self.has_neighbours: Callable[[], bool] = bool
        """Whether the search may be short, since this job has searched several problems much like this one."""
        self.learned_from: dict[Hint, None] = {}
        """The hints that it has used, which the job then names."""

    @abstractmethod
    def propose(self) -> Config | None:
        """Return a config of the space, or None when there is no more. One that was tried before is skipped."""

    def learn(self, config: Config, status: Status, time_ms: float | None) -> None:  # noqa: B027
        """Take in a result, which may be a stored one or of a config that was not proposed.

        The third argument is what is minimised: by default the time, and else the first objective, negated if that is
        maximised. It is None for a config that cannot win.
        """

    def weigh(self, config: Config, outcome: Outcome) -> None:  # noqa: B027
        """Take in all the numbers of a correct config, after its result. With the plain objective there are none."""

    def charge(self, config: Config, cost: Cost) -> None:  # noqa: B027
        """Take in what a trial cost, after its result."""

    def outlook(self) -> Outlook:
        return Outlook()

    def finish(self) -> None:  # noqa: B027
        """Free what only proposing needs."""

    def ask(self, count: int) -> list[Config]:
        """Return `count` new configs, or fewer when there are no more."""
        configs: list[Config] = []
        while len(configs) < count:
            config = self.propose()
            if config is None:
                break
            if self.claim(config):
                configs.append(config)
        return configs

    def claim(self, config: Config) -> bool:
        """Note that a config is being tried, and return whether it is new."""
        key = self.space.key(config)
        is_new = key not in self.taken
        self.taken.add(key)
        return is_new

    def tell(self, config: Config, status: Status, time_ms: float | None) -> None:
        self.claim(config)
        self.learn(config, status, time_ms)
