"""Which counter serves a device. NVML is imported only when a GPU's is asked for."""

import os
import re

from tunefleet.devices.backend import NoEnergyError
from tunefleet.devices.device import Device
from tunefleet.devices.energy.counter import SPLIT_BY_MIG, Counter
from tunefleet.devices.energy.rapl import RaplCounter
from tunefleet.devices.host.cpu import socket_of
from tunefleet.devices.host.environment import powercap_folder
from tunefleet.workloads.languages import COMMAND

_PCI_UID = re.compile(r"pci-(\w+:\w+:\w+)(\.\d)?(-.*)?")


def open_counter(device: Device) -> Counter:
    """A processor's is that of the sockets on which this process may run. Raises NoEnergyError, with the mend."""
    if device.facts.kind == "cpu":
        counter = RaplCounter(powercap_folder(), set(map(socket_of, os.sched_getaffinity(0))))
        counter.follow_wraps()
        return counter
    if not device.facts.vendor.startswith("NVIDIA"):
        maker = device.facts.vendor
        raise NoEnergyError(f"only processors and NVIDIA's GPUs are metered, and its maker is {maker}")
    if " MIG " in device.facts.name:  # A container that has only a slice may not ask NVML about the card.
        raise NoEnergyError(SPLIT_BY_MIG)
    address = _PCI_UID.fullmatch(device.uid)
    if not address:
        raise NoEnergyError("its driver gives no PCI address, by which its counter would be found")
    try:
        from tunefleet.devices.energy.nvml import NvmlCounter
    except ImportError:
        raise NoEnergyError("its counter is read through NVML. `pip install nvidia-ml-py` adds that.") from None
    return NvmlCounter(address[1] + (address[2] or ".0"), has_context=device.language != COMMAND.name)
