"""What a worker is told and what it reports, beside the coordinator's own orders and events."""

from dataclasses import dataclass

from tunefleet.devices.device import Device
from tunefleet.devices.station import Assignment, FinalData
from tunefleet.search.messages import Event, Order


@dataclass(frozen=True)
class Slot:
    """A worker to start, on whichever of these alike devices is free.

    A `guest` shares what another worker of the job holds, and is numbered from 1. A GPU's worker takes up to
    `host_cores` free cores: one to drive the device, and the others to compile ahead.
    """

    name: str
    job: str
    node: str
    devices: tuple[Device, ...]
    guest: int = 0
    host_cores: int = 0


@dataclass(frozen=True)
class Waiting:
    worker: str


@dataclass(frozen=True)
class Ready:
    worker: str
    cpus: tuple[int, ...]


@dataclass(frozen=True)
class Retired:
    worker: str
    reason: str


@dataclass(frozen=True)
class Release:
    """The study is over, so its data can go."""

    study: str


Message = Order | Assignment | FinalData | Release
Report = Event | Waiting | Ready | Retired
