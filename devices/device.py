"""A device that can run kernels, and a node's inventory of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tunefleet.devices.host.environment import logical_gpus, visible_gpus
from tunefleet.workloads.digests import digest
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.language_record import Language

NO_DRIVER = "none"
ONLY_A_TARGET = "target"
"""The uid of a device that is known only by its architecture."""


def pci_uid(domain: int, bus: int, device: int, function: int = 0) -> str:
    """Return a GPU's uid. It names the GPU's lock, so every back end must spell it alike."""
    uid = f"pci-{domain:04x}:{bus:02x}:{device:02x}"
    if function:  # The partitions of one card differ only in this.
        uid += f".{function}"
    return uid


@dataclass(frozen=True)
class Device:
    """`uid` tells it from the node's other devices, and all drivers give one GPU the same.

    `fault` says why it cannot be used, if so. A `spare` device is a second driver for the same processor. It is only
    used when asked for by name. One that the probe has left `untried` is proven by the worker that takes it.
    `alias` is a second name, under which stores may hold its class.
    """

    language: str
    uid: str
    driver: str
    facts: DeviceFacts
    fault: str = ""
    spare: bool = False
    untried: bool = False
    alias: str = ""

    @property
    def on_cores(self) -> bool:
        """Whether its kernels run on the host's cores."""
        return self.facts.kind != "gpu"

    def with_cores(self, cores: int) -> "Device":
        """Return the device as a worker that has this many cores sees it."""
        if not self.on_cores:
            return self
        return replace(self, facts=replace(self.facts, compute_units=cores))

    def as_stored(self, is_stored: Callable[[str], bool]) -> "Device":
        """Return the device under its alias, if the class that it has under that name `is_stored`."""
        if not self.alias:
            return self
        renamed = replace(self, facts=replace(self.facts, name=self.alias, arch=""), alias=self.facts.name)
        if is_stored(renamed.device_class):
            return renamed
        return self

    def posing_as_gpus(self) -> dict[str, "Device"]:
        """Return the GPUs that TUNE_LOGICAL_GPUS makes of this processor, by their ids in CUDA_VISIBLE_DEVICES."""
        facts = replace(self.facts, kind="gpu", name="Logical GPU", vendor="posing as NVIDIA", compute_units=1)
        ids = [str(number) for number in range(logical_gpus())]
        if visible := visible_gpus(facts.vendor):
            ids = [gpu_id for gpu_id in ids if gpu_id in visible]
        return {gpu_id: replace(self, uid=f"logical-{gpu_id}", facts=facts) for gpu_id in ids}

    @property
    def lock_name(self) -> str:
        """The name of a GPU's host-wide lock."""
        return f"gpu-{self.uid}"

    @property
    def target(self) -> str:
        """All that built code depends on, beside its text and options."""
        return digest([self.driver, self.facts.name, self.facts.features])

    @property
    def device_class(self) -> str:
        """The same for interchangeable devices. The digest separates models that a hypervisor gives one name."""
        count = self.facts.compute_units
        unit = "core" if self.on_cores else "unit"
        if count > 1:
            unit += "s"
        return f"{self.facts.name} | {self.driver} | {count} {unit} | {digest(self.facts)[:6]}"


def no_driver(language: Language, cause: str) -> Device:
    """Return what stands in a node's inventory for a language whose devices cannot even be listed."""
    return Device(language.name, NO_DRIVER, "no driver", DeviceFacts(kind="other", name=language.title), fault=cause)


@dataclass(frozen=True)
class Node:
    """A machine, or one of several Ray nodes on the same `host`.

    Only a probe for a job that needs energy fills in `sockets`, with the number of cores on each, and `unmetered`, with
    why a device's energy cannot be measured, by its uid.
    """

    id: str
    name: str
    host: str
    cores: int
    devices: tuple[Device, ...]
    labels: dict[str, str] = field(default_factory=dict)
    sockets: tuple[int, ...] = ()
    unmetered: dict[str, str] = field(default_factory=dict)
