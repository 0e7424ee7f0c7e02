"""What a job was asked to do. It is stored with the job, so that a resume does the same."""

import math
from dataclasses import dataclass, field
from typing import Any

from tunefleet.core.errors import InputError
from tunefleet.core.spelling import is_cold
from tunefleet.core.values import Problem
from tunefleet.devices.protocol import TimeLimits
from tunefleet.search.scheduling.stopping import Budget, most_trials
from tunefleet.search.strategies import find_strategy
from tunefleet.search.strategies.plugins import is_foreign


@dataclass(frozen=True)
class Settings:
    """A `budget` of None means the whole space. With no `workers`, every free core or GPU gets one."""

    problems: list[Problem]
    budget: Budget = 100
    time_s: float | None = None
    timeout_s: float = TimeLimits.launch_s
    build_timeout_s: float = TimeLimits.build_s
    strategy: str = "guided"
    strategy_source: str = ""
    patience: int | None = None
    seed: int = 0
    cache: str = "warm"
    devices: list[str] = field(default_factory=list)
    workers: int | None = None
    cores_per_worker: int = 1
    fresh: bool = False
    no_check: bool = False
    objective: dict[str, Any] | None = None
    """As `Objective.as_json` gives it, unless it is the plain one."""
    objective_options: list[str] = field(default_factory=list)
    """The words with which a lookup asks for it. There are none if it and the workload's own are plain."""
    ray: bool = True
    address: str | None = None

    def __post_init__(self) -> None:
        positive_options = {
            "--budget": most_trials(self.budget),
            "--time": self.time_s,
            "--patience": self.patience,
            "--timeout": self.timeout_s,
            "--build-timeout": self.build_timeout_s,
            "--workers": self.workers,
            "--cores-per-worker": self.cores_per_worker,
        }
        for option, value in positive_options.items():
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{option} must be above 0, not {value}")
        # These two calls raise on an unknown name. A user's strategy is found later, in a process of its own.
        if not is_foreign(self.strategy):
            find_strategy(self.strategy, self.strategy_source)
        is_cold(self.cache)
        if self.address and not self.ray:
            raise InputError("--no-ray runs a job on this machine alone, so it cannot go with --address")

    @property
    def limits(self) -> TimeLimits:
        return TimeLimits(self.timeout_s, self.build_timeout_s)
