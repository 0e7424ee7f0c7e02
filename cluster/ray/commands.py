"""What the transport asks of its helper process. The first command is `Connect`."""

from dataclasses import dataclass

from tunefleet.cluster.pool.demand import Demand
from tunefleet.devices.worker.messages import Message, Supply, WorkerSpec


@dataclass(frozen=True)
class Connect:
    """Join the cluster at `address` and probe its nodes for `languages`. With no address, start a private Ray."""

    address: str | None
    languages: tuple[str, ...]
    for_energy: bool = False


@dataclass(frozen=True)
class Start:
    spec: WorkerSpec


@dataclass(frozen=True)
class Post:
    worker: str
    message: Message


@dataclass(frozen=True)
class Share:
    """Keep a study's supply in Ray's object store until the study is released."""

    supply: Supply


@dataclass(frozen=True)
class PostShared:
    """Give a worker the supply that is kept for a study."""

    worker: str
    study: str


@dataclass(frozen=True)
class Stop:
    worker: str


Command = Connect | Start | Post | Share | PostShared | Stop | Demand
