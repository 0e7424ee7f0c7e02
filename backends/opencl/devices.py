"""Lists OpenCL devices. Only the child process imports this."""

import contextlib
import re
from dataclasses import replace
from typing import Any

import pyopencl as cl

from tunefleet.devices.device import PYPI_POCL, Device
from tunefleet.devices.host.cpu import cpu_features
from tunefleet.devices.host.environment import logical_gpus, visible_gpus
from tunefleet.workloads.model import DeviceFacts


def list_devices() -> list[tuple[Device, Any]]:
    """Return each device with PyOpenCL's object for it."""
    found: dict[str, tuple[Device, Any]] = {}
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    for platform in platforms:
        with contextlib.suppress(cl.Error):
            handles = platform.get_devices()
            for index, handle in enumerate(handles):
                # A GPU keeps its number when others are hidden.
                visible = visible_gpus(handle.vendor) if handle.type == cl.device_type.GPU else None
                device = _describe(
                    platform, handle, visible[index] if visible and len(visible) == len(handles) else str(index)
                )
                for each in [device, *_posing_as_gpus(device)]:
                    found.setdefault(each.uid, (each, handle))
    return list(found.values())


def _posing_as_gpus(device: Device) -> list[Device]:
    facts = replace(device.facts, kind="gpu", name="Logical GPU", vendor="posing as NVIDIA", compute_units=1)
    count = logical_gpus() if device.facts.kind == "cpu" and not device.driver.startswith(PYPI_POCL) else 0
    numbers, visible = map(str, range(count)), visible_gpus(facts.vendor)
    return [replace(device, uid=f"logical-{each}", facts=facts) for each in numbers if not visible or each in visible]


def _describe(platform: Any, handle: Any, index: str) -> Device:
    is_cpu, is_gpu = bool(handle.type & cl.device_type.CPU), bool(handle.type & cl.device_type.GPU)
    kind = "other" if is_cpu and is_gpu else "cpu" if is_cpu else "gpu"
    driver = _driver(platform, handle)
    facts = DeviceFacts(
        kind=kind,
        name=handle.name.strip(),
        vendor=handle.vendor.strip(),
        compute_units=handle.max_compute_units,
        max_work_group_size=handle.max_work_group_size,
        local_mem_size=handle.local_mem_size,
        vector_width=handle.native_vector_width_float,
        features=tuple(sorted({*handle.extensions.split(), *(cpu_features() if kind == "cpu" else ())})),
    )
    return Device("opencl", _bus_address(handle) or f"{driver}/{index}", driver, facts)


def _driver(platform: Any, handle: Any) -> str:
    if pocl := re.search(r"(?i)PoCL (\S+).*?(LLVM [\d.]+)", platform.version):
        return f"PoCL {pocl[1]}, {pocl[2]}"
    name, version = platform.name.strip(), handle.driver_version.strip()
    return version if version.startswith(name) else f"{name} {version}"


def _bus_address(handle: Any) -> str:
    """Return a name that stays the same when other GPUs are hidden, if the driver gives one."""
    with contextlib.suppress(cl.Error, AttributeError):
        if "cl_nv_device_attribute_query" in handle.extensions:
            return f"pci-{handle.pci_domain_id_nv:04x}:{handle.pci_bus_id_nv:02x}:{handle.pci_slot_id_nv:02x}"
        if "cl_amd_device_attribute_query" in handle.extensions:
            return f"pci-{handle.topology_amd.bus & 0xFF:02x}:{handle.topology_amd.device & 0xFF:02x}"
    return ""
