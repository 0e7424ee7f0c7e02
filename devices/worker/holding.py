"""Takes the locks on a worker's GPU or cores."""

import os
from dataclasses import dataclass

from tunefleet.core.errors import InputError
from tunefleet.devices.device import Device
from tunefleet.devices.host.cpu import cores_by_socket, physical_cores
from tunefleet.devices.host.locks import Claim
from tunefleet.devices.worker.messages import WorkerSpec


@dataclass(frozen=True)
class Holding:
    """A worker runs on the logical `cpus`, and a GPU's worker compiles on `spare_cpus`.

    It uses one thread of each core. The hyper-threads stay idle, so that they disturb nothing.
    """

    device: Device
    cpus: tuple[int, ...]
    spare_cpus: tuple[int, ...] = ()

    @property
    def gpu(self) -> str:
        return "" if self.device.on_cores else self.device.uid


def take_device(spec: WorkerSpec, claim: Claim) -> Holding | None:
    """Return what is now this worker's, or None if others hold it."""
    if not spec.devices[0].on_cores:
        return _take_gpu(spec, claim)
    if spec.is_metered:
        return _take_socket(spec.devices[0], claim)
    return _take_cores(spec, claim)


def _take_cores(spec: WorkerSpec, claim: Claim) -> Holding | None:
    device = spec.devices[0]
    cores = physical_cores()
    taken = _take(spec, claim, list(cores), device.facts.compute_units)
    if not taken:
        return None
    return Holding(device, tuple(cores[name][0] for name in taken))


def _take_socket(device: Device, claim: Claim) -> Holding | None:
    """Its cores' locks keep all other workers off. Its own keeps off a metered job that is confined to other cores."""
    cores = physical_cores()
    wanted = device.facts.compute_units
    sockets = {socket: names for socket, names in cores_by_socket().items() if len(names) >= wanted}
    if not sockets:
        raise InputError(f"--cores-per-worker {wanted}: energy is measured on one socket, and none has so many cores")
    for socket, names in sockets.items():
        if claim.take([f"socket-{socket}", *names], 1 + len(names)):
            return Holding(device, tuple(cores[name][0] for name in names[:wanted]))
    return None


def _take_gpu(spec: WorkerSpec, claim: Claim) -> Holding | None:
    # A GPU's uid is its bus address, so its lock is the same whichever back end has found it.
    gpus = {device.lock_name: device for device in spec.devices}
    taken = _take(spec, claim, list(gpus), 1)
    if not taken:
        return None
    cores = physical_cores()
    cpus = []
    for _ in range(spec.host_cores):  # As many as are free.
        cpus += [cores[name][0] for name in claim.take(cores, 1)]
    driving_cpus = cpus[:1] or os.sched_getaffinity(0)
    return Holding(gpus[taken[0]], tuple(driving_cpus), tuple(cpus[1:]))


def _take(spec: WorkerSpec, claim: Claim, names: list[str], count: int) -> list[str]:
    """Guests lock nothing, and are dealt in turn what the job's other workers hold."""
    if not spec.guest:
        return claim.take(names, count)
    held = claim.held_by_job(names)
    if not held:
        return []
    first = (spec.guest - 1) * count
    return [held[position % len(held)] for position in range(first, first + count)]
