"""What the coordinator and its workers tell each other, and the pool that carries it."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Protocol

from tunefleet.core.results import Result
from tunefleet.core.values import Config


class Effort(Enum):
    """How far a worker goes in checking and timing a config."""

    VERIFY = "check the result, and take no time"
    AUDIT = "check it as a winner is checked, and take no time"
    RACE = "stop as soon as the config is a clear loser"
    THOROUGH = "neither prune the config nor cut its timing short"
    CONTROL = "time a config that is known to be good, to watch the worker's speed"


@dataclass(frozen=True, slots=True)
class Task:
    id: int
    config: Config
    effort: Effort = Effort.RACE


@dataclass(frozen=True, slots=True)
class Original:
    """The first config of a study that was timed with some machine code and launch. Its twins take its samples."""

    identity: str
    config: Config
    samples_ms: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Lease:
    """Configs to evaluate in order. `leader` is the best config so far, which is known to be good.

    A config that is clearly slower than `best_ms` cannot win.
    """

    study: str
    tasks: tuple[Task, ...]
    leader: Config | None
    best_ms: float | None
    originals: tuple[Original, ...] = ()
    """Those that this worker has not been told of."""


class Patience(NamedTuple):
    """How long a final waits for a slow spell or for noise to pass.

    `usual_ms` is the best time of the search. While no finalist comes near it, the machine is in a slow spell.
    A final that `is_brief` gives up sooner on telling close configs apart, once it has rounds enough to judge.
    """

    seconds: float = 0
    usual_ms: float | None = None
    is_brief: bool = False


NO_PATIENCE = Patience()


@dataclass(frozen=True, slots=True)
class FinalOrder:
    """Configs to build afresh, check on new inputs and time side by side. `baseline` is the default's position.

    With `heat_s`, this is only the heat that chooses the finalists: as many configs as can be made ready in that time
    are timed as they were built.
    """

    study: str
    configs: tuple[Config, ...]
    baseline: int | None
    heat_s: float = 0
    patience: Patience = NO_PATIENCE


@dataclass(frozen=True, slots=True)
class Recall:
    """Hand back the study's tasks that have not begun."""

    study: str


Order = Lease | FinalOrder | Recall


@dataclass(frozen=True, slots=True)
class Joined:
    """A worker is ready. Several nodes can lie on one `host`, where their work disturbs each other.

    `gpu` tells its GPU from the host's others, unless it measures on cores.
    """

    worker: str
    node: str
    device_class: str
    host: str
    gpu: str = ""


@dataclass(frozen=True, slots=True)
class Evaluated:
    """A task is done. `appetite` is how many configs this worker would like to be given at once.

    It would like more as soon as only `reserve` are left, to build them ahead.
    """

    worker: str
    task: int
    result: Result
    appetite: int = 1
    reserve: int = 0
    builders: int = 1
    """How many configs it can build at once."""


@dataclass(frozen=True, slots=True)
class Returned:
    """The answer to a `Recall`: the ids of the tasks that will not run."""

    worker: str
    tasks: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Finalist:
    """The first `picking` of the result's samples may choose the winner; only the rest may measure it."""

    result: Result
    picking: int = 0


@dataclass(frozen=True, slots=True)
class FinalResults:
    """A finalist is None if it did not run: the final was called off because others failed, or the heat was full."""

    worker: str
    finalists: tuple[Finalist | None, ...]


@dataclass(frozen=True, slots=True)
class Abandoned:
    """No config of the study can be judged. With a `lack`, that may be so only on this worker's node."""

    worker: str
    study: str
    reason: str
    lack: str = ""


@dataclass(frozen=True, slots=True)
class Lost:
    """A worker is gone. `suspicion`, from 0 to 1, says how much this counts against the config that it was running."""

    worker: str
    reason: str
    suspicion: float = 0


Event = Joined | Evaluated | Returned | FinalResults | Abandoned | Lost


class Pool(Protocol):
    """Workers: Ray actors, local processes or a recorded space."""

    def send(self, worker: str, order: Order) -> None:
        """Queue an order without waiting. Each worker carries out its orders in sequence."""

    def poll(self, timeout_s: float) -> list[Event]:
        """Return what has happened, waiting at most `timeout_s` for the first event."""

    def expects(self, device_class: str) -> bool:
        """Whether a worker of this class is there or may still come."""

    def nodes(self, device_class: str) -> set[str]:
        """Return the nodes on which a worker of this class is ready or starting."""

    def leave_out(self, node: str, cause: str) -> None:
        """Name a node that cannot run the workload, and use it no more. Its workers will be `Lost`."""

    def now(self) -> float:
        """Return the seconds on the pool's clock."""
