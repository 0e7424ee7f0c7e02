"""Finds a machine's devices and proves that they work, without loading a driver into this process."""

import os
import platform
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version

from tunefleet.core.errors import TuneError
from tunefleet.devices import protocol
from tunefleet.devices.backend import BusyError
from tunefleet.devices.device import Device, Node, no_driver
from tunefleet.devices.host.cleanup import ScratchFolder
from tunefleet.devices.host.cpu import cores_by_socket, host_id, usable_cores
from tunefleet.devices.host.environment import visible_gpus
from tunefleet.devices.host.locks import Claim
from tunefleet.devices.worker.child_process import ChildLostError, ChildProcess
from tunefleet.devices.worker.this_machine import remember_devices
from tunefleet.storage.cache_folder import cache_folder
from tunefleet.workloads.language_record import Language
from tunefleet.workloads.languages import all_languages, find_language

NO_EXEC = "the build cache lies on a file system that is mounted noexec"


@dataclass(frozen=True)
class WarmChild:
    """The child that has proved a CPU device, with its driver and compiler loaded. A worker can measure in it."""

    device: Device
    child: ChildProcess
    scratch: ScratchFolder

    def suits(self, device: Device) -> bool:
        return device == self.device.with_cores(1)

    def close(self) -> None:
        self.child.kill()
        self.scratch.remove()


Keep = Callable[[WarmChild], None]
"""Takes a child over, and with it the duty to close it."""


def probe(
    languages: Collection[str] | None = None,
    prove_spares: bool = False,
    keep: Keep | None = None,
    for_energy: bool = False,
) -> Node:
    """Return this machine's devices for these languages, or for all."""
    if languages is None:
        languages = [language.name for language in all_languages()]
    devices = []
    for language in languages:
        found = _devices_of(find_language(language), prove_spares, keep)
        remember_devices(language, found)
        devices += found
    node = Node("local", platform.node(), host_id(), usable_cores(), tuple(devices))
    return _with_meters(node) if for_energy else node


def _with_meters(node: Node) -> Node:
    working = {device.uid: device for device in node.devices if not device.fault}
    if not working:
        return node
    with closing(_Prober(next(iter(working.values())).language)) as prober:
        faults = {uid: prober.meter_fault(device) for uid, device in working.items()}
    sockets = tuple(map(len, cores_by_socket().values()))
    return replace(node, sockets=sockets, unmetered={uid: fault for uid, fault in faults.items() if fault})


def missing_package(language: Language) -> str | None:
    """Return a package that the language's back end needs and that is not installed, if there is one."""
    for package in language.packages:
        try:
            version(package)
        except PackageNotFoundError:
            return package
    return None


def _devices_of(language: Language, prove_spares: bool, keep: Keep | None) -> list[Device]:
    if package := missing_package(language):
        return [no_driver(language, f"the package {package} is not installed")]
    with closing(_Prober(language.name)) as prober:
        try:
            devices = prober.proven_devices(prove_spares)
        except TuneError as error:  # One driver that crashes must not hide the other languages' devices.
            return [replace(no_driver(language, str(error)), uid="crashed")]
        if keep:
            prober.hand_over(devices, keep)
        return devices


def granted_gpu(language: str, gpu_id: str) -> str | None:
    """Return the uid of the GPU that Ray has granted to this process under an id, if the language has it."""
    with closing(_Prober(language)) as prober:
        return pick_granted(prober.devices(), gpu_id)


def pick_granted(devices: Sequence[Device], gpu_id: str) -> str | None:
    """Ray hides one vendor's other GPUs, from that vendor's driver alone. Where they show, the id is a position."""
    gpus = [device for device in devices if not device.on_cores]
    masked = [gpu for gpu in gpus if visible_gpus(gpu.facts.vendor) == [gpu_id]]
    masked = [gpu for gpu in masked if gpu.driver == masked[0].driver]
    if len(masked) == 1:
        return masked[0].uid
    uids = dict.fromkeys(gpu.uid for gpu in masked or gpus)
    by_position = {str(position): uid for position, uid in enumerate(uids)}
    return by_position.get(gpu_id)


class _Prober:
    def __init__(self, language: str) -> None:
        self._language = language
        self._cache = cache_folder()
        self._scratch = ScratchFolder("tunefleet-probe-")
        self._claim = Claim("probe")
        self._locked: list[str] = []
        self._child = self._start()
        self._is_handed_over = False

    def _start(self) -> ChildProcess:
        return ChildProcess(self._language, self._cache, self._scratch.path, threading.Event())

    def devices(self) -> list[Device]:
        try:
            return self._child.ask(protocol.ListDevices())
        except ChildLostError as lost:
            title = find_language(self._language).title
            raise TuneError(f"the process that lists {title} devices {lost}: {self._child.output}") from None

    def proven_devices(self, prove_spares: bool) -> list[Device]:
        """Of several drivers for a processor, the first that works is the one to use, and the later ones are spares."""
        devices = []
        served: set[str] = set()
        for listed in self.devices():
            processor = "cpu" if listed.facts.kind == "cpu" else listed.uid
            device = replace(listed, spare=listed.spare or processor in served)
            if device.spare and not prove_spares:
                device = replace(device, untried=True)
            elif not device.fault:
                device = self._tried(device)
            devices.append(device)
            if not device.fault:
                served.add(processor)
        return devices

    def meter_fault(self, device: Device) -> str:
        try:
            return self._child.ask(protocol.TryMeter(device))
        except ChildLostError as lost:
            return self._replace_child(lost, "its counter")

    def _replace_child(self, lost: ChildLostError, tried: str) -> str:
        """Return what has become of the last one."""
        output = self._child.output
        self._child = self._start()
        return f"the process that tried {tried} {lost}: {output}".strip()

    def _tried(self, device: Device) -> Device:
        """A GPU that another job holds is left in peace, and is not taken for broken."""
        if not device.on_cores and not self._lock(device):
            return replace(device, untried=True)
        try:
            return replace(device, fault=self._fault(device))
        except BusyError:
            return replace(device, untried=True)

    def _lock(self, gpu: Device) -> bool:
        """The lock is kept for as long as the child, which may keep a context."""
        if gpu.lock_name not in self._locked:
            with suppress(TuneError):  # The worker will say why no lock can be had.
                self._locked += self._claim.take([gpu.lock_name], 1)
        return gpu.lock_name in self._locked

    def _fault(self, device: Device) -> str:
        if device.facts.kind == "cpu" and os.statvfs(self._cache).f_flag & os.ST_NOEXEC:
            return f"{NO_EXEC}, so nothing that is built in {self._cache} can run. Set TUNE_CACHE_DIR to another disk."
        try:
            return self._child.ask(protocol.Attach(device, prove=True)).fault
        except BusyError:
            raise
        except TuneError as error:
            return str(error)
        except ChildLostError as lost:
            return self._replace_child(lost, "a test kernel")

    def hand_over(self, devices: list[Device], keep: Keep) -> None:
        """A child that has touched several devices, or a GPU whose lock it is about to lose, is not kept."""
        tried = [device for device in devices if not device.untried]
        if len(tried) == 1 and tried[0].on_cores and not tried[0].fault:
            self._is_handed_over = True
            keep(WarmChild(tried[0], self._child, self._scratch))

    def close(self) -> None:
        if not self._is_handed_over:
            self._child.kill()
            self._scratch.remove()
        self._claim.release()
