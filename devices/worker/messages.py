"""What a worker is told and what it reports, beside the coordinator's own orders and events."""

from concurrent.futures import Future
from dataclasses import dataclass

from tunefleet.core.errors import TuneError
from tunefleet.devices.device import Device
from tunefleet.devices.protocol import SaveOutputs, TimeInTurns
from tunefleet.devices.worker.study_state import Assignment
from tunefleet.search.messages import Event, Order
from tunefleet.workloads.dataset import Dataset, Draw
from tunefleet.workloads.outside_files import OutsideFiles


@dataclass(frozen=True)
class WorkerSpec:
    """A worker to start, on whichever of these alike devices is free.

    A `guest` shares what another worker of the job holds, and is numbered from 1. A GPU's worker takes up to
    `host_cores` free cores: one to drive the device, and the others to compile ahead. One on cores that
    `is_metered` takes a whole socket, since that has only one energy counter.
    """

    name: str
    job: str
    node: str
    devices: tuple[Device, ...]
    guest: int = 0
    host_cores: int = 0
    is_metered: bool = False


@dataclass(frozen=True)
class Waiting:
    worker: str


@dataclass(frozen=True)
class Ready:
    """`gpu` is the uid of the one that it has taken, if any."""

    worker: str
    cpus: tuple[int, ...]
    gpu: str


@dataclass(frozen=True)
class Retired:
    worker: str
    reason: str


@dataclass(frozen=True)
class Release:
    """The study is over, so its data can go."""

    study: str


@dataclass(frozen=True)
class Wants:
    """A worker asks for each set of data when it needs it, so that no more than a few are held at once."""

    worker: str
    study: str
    draw: Draw


@dataclass(frozen=True)
class Supply:
    """The data that a worker wants, or the text of why there is none."""

    study: str
    draw: Draw
    dataset: Dataset | str

    @classmethod
    def of(cls, wanted: Wants, made: Future[Dataset]) -> "Supply":
        try:
            return cls(wanted.study, wanted.draw, made.result())
        except TuneError as error:
            return cls(wanted.study, wanted.draw, str(error))


@dataclass(frozen=True)
class Read:
    """Headers and libraries from outside the workload that a worker's builds have read. It comes before the results."""

    worker: str
    files: OutsideFiles


@dataclass(frozen=True)
class Errand:
    """A request that is to get a case from each of these studies."""

    studies: tuple[str, ...]
    request: TimeInTurns | SaveOutputs


@dataclass(frozen=True)
class ErrandDone:
    worker: str
    reply: object


Message = Errand | Order | Assignment | Supply | Release
Report = ErrandDone | Event | Waiting | Ready | Retired | Wants | Read
