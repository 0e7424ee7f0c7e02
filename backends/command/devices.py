"""Where a command can run: on the processor, or with one GPU that it alone sees."""

import ctypes
import os
from dataclasses import replace
from typing import NamedTuple

from tunefleet.core.errors import TuneError
from tunefleet.devices.backend import Context, backend_of
from tunefleet.devices.device import Device, no_driver
from tunefleet.devices.host.cpu import cpu_facts
from tunefleet.devices.host.environment import visible_gpus
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.languages import COMMAND, find_language

_MASKS = {"cuda": "CUDA_VISIBLE_DEVICES", "hip": "HIP_VISIBLE_DEVICES"}
NO_GPUS = dict.fromkeys(_MASKS.values(), "-1")
"""A worker on cores holds no GPU's lock, so its commands must not reach one."""


class Gpu(NamedTuple):
    """With `environment`, a program sees no other."""

    device: Device
    environment: dict[str, str]


def processor() -> Device:
    return Device(COMMAND.name, "host", COMMAND.title, cpu_facts())


def gpus(context: Context) -> list[Gpu]:
    """The GPU languages' back ends list them, so that each GPU has one lock whatever runs on it."""
    found = _logical_gpus()
    if _has_nvidias_driver():
        found += _gpus_of("cuda", context)
    if os.path.exists("/dev/kfd") or "ROCM_PATH" in os.environ:
        found += _gpus_of("hip", context)
    return found


def _has_nvidias_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _gpus_of(name: str, context: Context) -> list[Gpu]:
    language = find_language(name)
    try:
        devices = backend_of(language).devices(replace(context, language=name))
    except (ImportError, TuneError) as error:
        unusable = no_driver(language, f"{error}. {language.install_hint}")
        return [Gpu(replace(unusable, language=COMMAND.name), {})]
    found = []
    for position, device in enumerate(devices):
        visible = visible_gpus(device.facts.vendor)
        driver = device.driver.partition(",")[0]  # What follows is our compiler, which a command does not use.
        gpu_id = visible[position] if visible else str(position)
        found.append(Gpu(replace(device, language=COMMAND.name, driver=driver), {_MASKS[name]: gpu_id}))
    return found


def _logical_gpus() -> list[Gpu]:
    plain = Device(COMMAND.name, "host", COMMAND.title, DeviceFacts())
    return [Gpu(device, {_MASKS["cuda"]: gpu_id}) for gpu_id, device in plain.posing_as_gpus().items()]
