"""Lists OpenCL devices."""

import contextlib
import re
from dataclasses import replace
from typing import Any

import pyopencl as cl

from tunefleet.devices.device import Device, pci_uid
from tunefleet.devices.host.cpu import cpu_features
from tunefleet.devices.host.environment import logical_gpus, visible_gpus
from tunefleet.workloads.model import DeviceFacts

_PYPI_POCL = "PoCL 3.0-rc2"
"""The driver that comes with tunefleet. It is slow and knows few processors, so any other is preferred."""


def list_devices() -> list[tuple[Device, Any]]:
    """Return each device with PyOpenCL's object for it, those of the better drivers first."""
    found: dict[str, tuple[Device, Any]] = {}
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    for platform in platforms:
        with contextlib.suppress(cl.Error):
            handles = platform.get_devices()
            for position, handle in enumerate(handles):
                device = _describe(platform, handle, _number(handles, position))
                for each in [device, *_posing_as_gpus(device)]:
                    found.setdefault(each.uid, (each, handle))
    return sorted(found.values(), key=lambda pair: pair[0].driver.startswith(_PYPI_POCL))


def _number(handles: list[Any], position: int) -> str:
    """A GPU keeps its number when others are hidden."""
    handle = handles[position]
    visible = visible_gpus(handle.vendor)
    if handle.type == cl.device_type.GPU and visible and len(visible) == len(handles):
        return visible[position]
    return str(position)


def _posing_as_gpus(device: Device) -> list[Device]:
    if device.facts.kind != "cpu" or device.driver.startswith(_PYPI_POCL):
        return []
    facts = replace(device.facts, kind="gpu", name="Logical GPU", vendor="posing as NVIDIA", compute_units=1)
    numbers = [str(number) for number in range(logical_gpus())]
    if visible := visible_gpus(facts.vendor):
        numbers = [number for number in numbers if number in visible]
    return [replace(device, uid=f"logical-{number}", facts=facts) for number in numbers]


def _kind(handle: Any) -> str:
    if not handle.type & cl.device_type.CPU:
        return "gpu"
    if handle.type & cl.device_type.GPU:
        return "other"  # A simulator claims to be everything.
    return "cpu"


def _describe(platform: Any, handle: Any, index: str) -> Device:
    kind = _kind(handle)
    features = set(handle.extensions.split())
    if kind == "cpu":
        features.update(cpu_features())
    driver = _driver(platform, handle)
    facts = DeviceFacts(
        kind=kind,
        name=handle.name.strip(),
        vendor=handle.vendor.strip(),
        compute_units=handle.max_compute_units,
        max_work_group_size=handle.max_work_group_size,
        local_mem_size=handle.local_mem_size,
        vector_width=handle.native_vector_width_float,
        features=tuple(sorted(features)),
    )
    return Device("opencl", _bus_address(handle) or f"{driver}/{index}", driver, facts)


def _driver(platform: Any, handle: Any) -> str:
    if pocl := re.search(r"(?i)PoCL (\S+).*?(LLVM [\d.]+)", platform.version):
        return f"PoCL {pocl[1]}, {pocl[2]}"
    name = platform.name.strip()
    version: str = handle.driver_version.strip()
    if version.startswith(name):
        return version
    return f"{name} {version}"


def _bus_address(handle: Any) -> str:
    """Return a name that stays the same when other GPUs are hidden, if the driver gives one."""
    with contextlib.suppress(cl.Error, AttributeError):
        if "cl_nv_device_attribute_query" in handle.extensions:
            # The slot's low three bits are the PCI function.
            return pci_uid(handle.pci_domain_id_nv, handle.pci_bus_id_nv, handle.pci_slot_id_nv >> 3)
        if "cl_amd_device_attribute_query" in handle.extensions:
            return pci_uid(0, handle.topology_amd.bus & 0xFF, handle.topology_amd.device & 0xFF)
    return ""
