"""What a job asks of a cluster that can grow."""

from collections.abc import Mapping
from dataclasses import dataclass

from tunefleet.cluster.pool.left_out import NOT_OFFERED
from tunefleet.cluster.settings import Settings
from tunefleet.devices.device import Node
from tunefleet.workloads.languages import find_language

_GROUP_LABEL = "ray.io/node-group"


@dataclass(frozen=True)
class Need:
    """Room for one worker: a GPU, or else `cores`, on a node with these labels."""

    gpu: bool
    cores: int = 0
    labels: tuple[tuple[str, str], ...] = ()

    def is_met_by(self, node: Node) -> bool:
        """Whether the node is of the sort that is asked for, even if its devices do not work."""
        if not set(self.labels) <= node.labels.items():
            return False
        if self.gpu:
            return any(not device.on_cores and device.fault != NOT_OFFERED for device in node.devices)
        return node.cores >= self.cores


@dataclass(frozen=True)
class Demand:
    """How many more workers a job can use, on nodes other than those that it has counted."""

    workers: Mapping[Need, int]
    counted_nodes: frozenset[str]


def can_grow(node: Node) -> bool:
    """Whether the node's cluster may have an autoscaler. Those give each node the name of its group."""
    return _GROUP_LABEL in node.labels


def needs_of(language: str, settings: Settings) -> list[Need]:
    """Return the sorts of room that the job's kernel and `--device` allow."""
    needs = []
    for wish in settings.devices or [""]:
        parts = [part.strip() for part in wish.split(",")]
        labels = _labels(parts)
        words = {part.lower() for part in parts}
        if any(key.lower() == "node" for key, _ in labels):
            continue
        asks_for_gpu = find_language(language).gpu_is_optional and not words.isdisjoint(["gpu", "all"])
        if asks_for_gpu or (runs_on_gpus(language) and "cpu" not in words):
            needs.append(Need(gpu=True, labels=labels))
        if _runs_on_cores(language) and "gpu" not in words:
            needs.append(Need(gpu=False, cores=settings.cores_per_worker, labels=labels))
    return list(dict.fromkeys(needs))


def runs_on_gpus(language: str) -> bool:
    return find_language(language).launch == "grid"


def _runs_on_cores(language: str) -> bool:
    return find_language(language).usual_facts.get("kind") != "gpu"


def _labels(parts: list[str]) -> tuple[tuple[str, str], ...]:
    labels = []
    for part in parts:
        key, equals, value = part.partition("=")
        if equals:
            labels.append((key, value))
    return tuple(labels)
