"""Lists OpenCL devices."""

import contextlib
import re
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import pyopencl as cl

from tunefleet.backends.opencl.addresses import addresses, device_uuid
from tunefleet.devices.device import Device
from tunefleet.devices.host.cpu import cpu_features
from tunefleet.devices.host.environment import visible_gpus
from tunefleet.workloads.facts import DeviceFacts

_PYPI_POCL = "PoCL 3.0-rc2"
"""The driver that comes with tunefleet. It is slow and knows few processors."""
_MESA = ("rusticl", "Clover")


class Listed(NamedTuple):
    """`handle` is PyOpenCL's object for the device."""

    device: Device
    handle: Any


def list_devices() -> list[Listed]:
    """Return every device of every driver, those of the better drivers first."""
    found = []
    for driver, entries in _by_driver().items():
        found += _of_driver(driver, entries)
    found.sort(key=lambda listed: _rank(listed.device))
    devices = []
    for listed in found:
        devices.append(Listed(_beside_others(listed, found), listed.handle))
        if listed.device.facts.kind == "cpu" and not listed.device.driver.startswith(_PYPI_POCL):
            devices += [Listed(gpu, listed.handle) for gpu in listed.device.posing_as_gpus().values()]
    return devices


def _by_driver() -> dict[str, list[tuple[Any, str]]]:
    """Return each driver's handles, with their addresses. One driver may have several platforms."""
    entries = defaultdict[str, list[tuple[Any, str]]](list)
    platforms = []
    with contextlib.suppress(cl.Error):
        platforms = cl.get_platforms()
    for platform in platforms:
        with contextlib.suppress(cl.Error):
            handles = platform.get_devices()
            for handle, address in zip(handles, addresses(handles), strict=True):
                entries[_driver(platform, handle)].append((handle, address))
    return entries


def _of_driver(driver: str, entries: list[tuple[Any, str]]) -> list[Listed]:
    """Devices of one platform are never the same, even at one address. A driver that is installed twice has two."""
    handles = [handle for handle, _ in entries]
    devices = []
    for position, (handle, address) in enumerate(entries):
        number = _number(handles, position)
        uid = address or f"{driver}/{number}"
        sharers = [other for other, place in entries if place == address and other.platform == handle.platform]
        if address and len(sharers) > 1:
            uid += f"-{number}"
        if not address and _kind(handle) == "gpu":
            uid = device_uuid(handle) or uid
        with contextlib.suppress(cl.Error):
            devices.append(Listed(_describe(handle, driver, uid), handle))
    return devices


def _rank(device: Device) -> int:
    """The loader's order is chance. For a CPU the best is the system's PoCL, and for a GPU its maker's driver."""
    if device.driver.startswith(_MESA):
        return 3
    if device.driver.startswith(_PYPI_POCL):
        return 2
    is_pocl = device.driver.startswith("PoCL")
    if is_pocl == device.on_cores:
        return 0
    return 1


def _beside_others(listed: Listed, everything: list[Listed]) -> Device:
    """A GPU with no address, whose maker's GPUs another driver lists with theirs, is taken for one of those."""
    device = listed.device
    if device.on_cores or _has_address(device):
        return device
    maker = listed.handle.vendor_id
    alike = [other for other, handle in everything if not other.on_cores and handle.vendor_id == maker]
    own = [other.uid for other in alike if other.driver == device.driver]
    placed = list(dict.fromkeys(other.uid for other in alike if _has_address(other) and other.driver != device.driver))
    if len(placed) == len(own):
        return replace(device, uid=placed[own.index(device.uid)])
    return replace(device, spare=bool(placed))


def _has_address(device: Device) -> bool:
    return device.uid.startswith("pci-")


def _number(handles: list[Any], position: int) -> str:
    """A GPU keeps its number when others are hidden."""
    handle = handles[position]
    visible = visible_gpus(handle.vendor)
    if handle.type == cl.device_type.GPU and visible and len(visible) == len(handles):
        return visible[position]
    return str(position)


def _kind(handle: Any) -> str:
    """An accelerator or its emulator is neither a CPU nor a GPU, and a simulator claims to be both."""
    kinds = {cl.device_type.CPU: "cpu", cl.device_type.GPU: "gpu"}
    return kinds.get(handle.type & (cl.device_type.CPU | cl.device_type.GPU), "other")


def _describe(handle: Any, driver: str, uid: str) -> Device:
    kind = _kind(handle)
    features = set(handle.extensions.split())
    if kind == "cpu":
        features.update(cpu_features())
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
    if kind == "gpu" and (board := _board_name(handle)):
        return Device("opencl", uid, driver, replace(facts, name=board, arch=facts.name), alias=facts.name)
    return Device("opencl", uid, driver, facts)


def _board_name(handle: Any) -> str:
    """ROCm names a GPU by its instruction set, such as gfx942, which several models share."""
    if "cl_amd_device_attribute_query" in handle.extensions:
        with contextlib.suppress(cl.Error, AttributeError):
            return str(handle.board_name_amd).strip()
    return ""


def _driver(platform: Any, handle: Any) -> str:
    if pocl := re.search(r"(?i)PoCL (\S+).*?(LLVM [\d.]+)", platform.version):
        return f"PoCL {pocl[1]}, {pocl[2]}"
    name = platform.name.strip()
    version: str = handle.driver_version.strip()
    if version.startswith(name):
        return version
    return f"{name} {version}"
