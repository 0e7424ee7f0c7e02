"""Finds where a driver's GPUs sit, so that each has one uid under any driver and whichever others are hidden."""

import contextlib
import ctypes
import struct
import uuid
from collections.abc import Sequence
from typing import Any

import pyopencl as cl
from pyopencl import _cl

from tunefleet.backends.opencl import kfd
from tunefleet.devices.device import pci_uid

_PCI_BUS_INFO_KHR = 0x410F
_UUID_KHR = 0x106A


def addresses(handles: Sequence[Any]) -> list[str]:
    """Return an address for each of one platform's devices, or '' where it gives none."""
    found = [_address(handle) for handle in handles]
    locations = {}
    for position, handle in enumerate(handles):
        if not found[position] and (location := _amd_location(handle)) is not None:
            locations[position] = location
    domains = kfd.pci_domains(list(locations.values()))
    for (position, location), domain in zip(locations.items(), domains, strict=True):
        found[position] = pci_uid(domain, location >> 8, location >> 3 & 0x1F, location & 7)
    return found


def device_uuid(handle: Any) -> str:
    if "cl_khr_device_uuid" in handle.extensions and any(answer := _ask(handle, _UUID_KHR)):
        return str(uuid.UUID(bytes=answer))
    return ""


def _address(handle: Any) -> str:
    address = ""
    if "cl_khr_pci_bus_info" in handle.extensions and any(answer := _ask(handle, _PCI_BUS_INFO_KHR)):
        address = pci_uid(*struct.unpack("4I", answer))
    elif "cl_nv_device_attribute_query" in handle.extensions:
        with contextlib.suppress(cl.Error, AttributeError):
            # The slot's low three bits are the PCI function.
            address = pci_uid(handle.pci_domain_id_nv, handle.pci_bus_id_nv, *divmod(handle.pci_slot_id_nv, 8))
    if address and " MIG " in handle.name:  # The slices of one card share its address.
        address += f"-{device_uuid(handle)}"
    return address


def _amd_location(handle: Any) -> int | None:
    if "cl_amd_device_attribute_query" in handle.extensions:
        with contextlib.suppress(cl.Error, AttributeError):
            topology = handle.topology_amd
            return int((topology.bus & 0xFF) << 8 | (topology.device & 0x1F) << 3 | topology.function & 7)
    return None


def _ask(handle: Any, question: int) -> bytes:
    """Return 16 bytes that PyOpenCL cannot ask for, or zeros. Its module leads to the loader that it uses."""
    answer = ctypes.create_string_buffer(16)
    get_info = ctypes.CDLL(_cl.__file__).clGetDeviceInfo
    if get_info(ctypes.c_void_p(handle.int_ptr), question, ctypes.c_size_t(len(answer)), answer, None):
        return bytes(len(answer))
    return answer.raw
