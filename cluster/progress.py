"""A snapshot of a running job."""

from dataclasses import dataclass, field

from tunefleet.core.values import Config, Problem


@dataclass(frozen=True)
class StudyProgress:
    """`stage` is search, final or done. `done` of `planned` configs have been tried."""

    problem: Problem
    device: str
    stage: str
    done: int
    planned: int
    statuses: dict[str, int]
    best_config: Config | None
    best_ms: float | None
    default_ms: float | None
    planned_is_a_guess: bool = False
    best_metrics: dict[str, float] = field(default_factory=dict)
    """The best config's objectives, unless time is the only one."""


@dataclass(frozen=True)
class WorkerProgress:
    """`state` is starting, waiting, idle, search or final."""

    name: str
    state: str
    cpus: tuple[int, ...]
    done: int
    config: Config | None


@dataclass(frozen=True)
class Progress:
    """`notices` holds all that the job has had to say so far."""

    job: str
    workload: str
    elapsed_s: float
    remaining_s: float | None
    studies: tuple[StudyProgress, ...]
    workers: tuple[WorkerProgress, ...]
    notices: tuple[str, ...]
