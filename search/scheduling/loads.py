"""A worker and the work that it holds, as the coordinator sees them."""

from collections import Counter
from dataclasses import dataclass, field

from tunefleet.core.values import Config
from tunefleet.search.messages import FinalOrder
from tunefleet.search.scheduling.study import Study


@dataclass(eq=False)
class WorkerLoad:
    """Its tasks all belong to `study`. With no `gpu`, it measures on its host's cores."""

    name: str
    node: str
    device_class: str
    host: str
    gpu: str
    idle_since: float
    study: Study | None = None
    tasks: dict[int, Config] = field(default_factory=dict)
    controls: set[int] = field(default_factory=set)
    final: FinalOrder | None = None
    is_recalled: bool = False
    """Whether it has been asked to hand back the tasks that it has now."""
    is_leaving: bool = False
    """Whether it is to be replaced once it is idle, and so gets no further lease."""
    appetite: int = 1
    builders: int = 1
    originals_told: Counter[str] = field(default_factory=Counter)
    """How many of each study's originals it knows."""
    done: int = 0
    team_size: int = 0
    """How many workers there were when it last chose a study."""

    @property
    def busy(self) -> bool:
        return bool(self.tasks or self.controls or self.final)
