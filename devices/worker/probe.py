"""Finds a machine's devices and proves that they work, without loading a driver into this process."""

import os
import platform
import threading
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace

from tunefleet.backends.native.devices import c_device
from tunefleet.core.errors import TuneError
from tunefleet.devices import protocol
from tunefleet.devices.device import PYPI_POCL, Device, Node
from tunefleet.devices.host.cleanup import ScratchFolder
from tunefleet.devices.host.cpu import host_id, physical_cores
from tunefleet.devices.host.environment import visible_gpus
from tunefleet.devices.worker.child_process import ChildLostError, ChildProcess
from tunefleet.devices.worker.this_machine import remember_devices
from tunefleet.storage.cache_folder import cache_folder

NO_EXEC = "the build cache lies on a file system that is mounted noexec"
INSTALL_POCL = (
    "Install an OpenCL driver. For the CPU that is PoCL: `sudo apt-get install pocl-opencl-icd` on Debian and Ubuntu, "
    "`sudo dnf install pocl` on Fedora, `sudo pacman -S pocl` on Arch."
)


def probe(languages: Collection[str] = ("opencl", "c"), prove_spares: bool = False) -> Node:
    """Return this machine's inventory. Of several drivers for the CPU, the first that works is the one to use."""
    prober = _Prober()
    try:
        devices: list[Device] = []
        listed = prober.devices() if "opencl" in languages else []
        for device in sorted(listed, key=lambda each: each.driver.startswith(PYPI_POCL)):
            spare = device.facts.kind == "cpu" and any(each.facts.kind == "cpu" and not each.fault for each in devices)
            devices.append(
                replace(device, spare=spare, fault=prober.fault(device) if prove_spares or not spare else "")
            )
        if "c" in languages:
            host = c_device()
            devices.append(host if host.fault else replace(host, fault=prober.fault(host)))
    finally:
        prober.close()
    for language in languages:
        remember_devices(language, [each for each in devices if each.language == language])
    return Node("local", platform.node(), host_id(), len(physical_cores()), tuple(devices))


def granted_gpu(language: str, gpu_id: str) -> str | None:
    """Return the uid of the GPU that Ray has granted to this process under an id, if OpenCL has it."""
    with closing(_Prober()) as prober:
        return pick_granted(prober.devices(), gpu_id)


def pick_granted(devices: Sequence[Device], gpu_id: str) -> str | None:
    """Ray hides only one vendor's other GPUs. Where they still show, the id is a position."""
    gpus = [each.uid for each in devices if not each.on_cores and visible_gpus(each.facts.vendor) == [gpu_id]]
    if len(gpus) == 1:
        return gpus[0]
    gpus = gpus or [each.uid for each in devices if not each.on_cores]
    return gpus[int(gpu_id)] if gpu_id.isdecimal() and int(gpu_id) < len(gpus) else None


class _Prober:
    def __init__(self) -> None:
        self._cache = cache_folder()
        self._scratch = ScratchFolder("tunefleet-probe-")
        self._child = self._start()

    def _start(self) -> ChildProcess:
        return ChildProcess(self._cache, self._scratch.path, 1, threading.Event())

    def devices(self) -> list[Device]:
        try:
            return list(self._child.ask(protocol.ListDevices()))
        except ChildLostError as lost:
            raise TuneError(f"the process that lists OpenCL devices {lost}: {self._child.output}") from None

    def fault(self, device: Device) -> str:
        if device.facts.kind == "cpu" and os.statvfs(self._cache).f_flag & os.ST_NOEXEC:
            return f"{NO_EXEC}, so nothing that is built in {self._cache} can run. Set TUNE_CACHE_DIR to another disk."
        try:
            return str(self._child.ask(protocol.Attach(device, prove=True)))
        except TuneError as error:
            return str(error)
        except ChildLostError as lost:
            output, self._child = self._child.output, self._start()
            return f"the process that tried a test kernel {lost}: {output}".strip()

    def close(self) -> None:
        self._child.kill()
        self._scratch.remove()
