"""How workers are started and reached, and the news that comes back."""

from concurrent.futures import Future
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Protocol

from tunefleet.cluster.pool.demand import Demand
from tunefleet.devices.device import Node
from tunefleet.devices.worker.messages import Message, Report, Wants, WorkerSpec
from tunefleet.workloads.dataset import Dataset


@dataclass(frozen=True)
class Died:
    """A worker's process is gone or, if `silent`, has been given up because it stopped answering."""

    worker: str
    reason: str
    silent: bool = False


@dataclass(frozen=True)
class Unusable:
    """A node could not be probed."""

    node: str
    reason: str
    node_id: str

    def __str__(self) -> str:
        return f"node {self.node} is left out: {self.reason}"


@dataclass(frozen=True)
class Gone:
    node_id: str


@dataclass(frozen=True)
class Surveyed:
    """The nodes that were there at the start have been reported."""


@dataclass(frozen=True)
class Broken:
    """The transport as a whole has failed."""

    error: Exception


@dataclass(frozen=True)
class Made:
    """The data that a worker wants is ready, or has failed."""

    worker: str
    wanted: Wants
    made: Future[Dataset]


News = Report | Died | Made | Node | Unusable | Gone | Surveyed | Broken


class Transport(Protocol):
    """No method waits for a worker. The news begins with the nodes, each as soon as it is probed."""

    news: SimpleQueue[News]

    def start(self, spec: WorkerSpec) -> None: ...

    def post(self, worker: str, message: Message) -> None: ...

    def stop(self, worker: str) -> None: ...

    def ask(self, demand: Demand) -> None:
        """Tell the cluster what else the job can use, in place of what it was told before."""

    def close(self) -> None:
        """End every process that the transport started."""


def survey(transport: Transport) -> tuple[list[Node], list[Unusable]]:
    """Wait for the first inventory."""
    nodes: dict[str, Node] = {}
    unusable = []
    while not isinstance(news := transport.news.get(), Surveyed):
        match news:
            case Broken():
                raise news.error
            case Node():
                nodes[news.id] = news
            case Gone():
                nodes.pop(news.node_id, None)
            case Unusable():
                unusable.append(news)
    return sorted(nodes.values(), key=lambda node: node.name), unusable
