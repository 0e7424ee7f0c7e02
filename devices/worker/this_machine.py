"""This machine's devices, from a note of the last probe for as long as nothing that decides them has changed."""

import glob
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from tunefleet.core.errors import TuneError
from tunefleet.core.files import stamp_of
from tunefleet.devices.device import Device
from tunefleet.devices.host.cpu import cpu_features, cpu_name, host_id
from tunefleet.devices.host.environment import c_compiler
from tunefleet.storage.cache_folder import recall, remember
from tunefleet.storage.device_classes import cores_of
from tunefleet.workloads.model import DeviceFacts

_STEERING = ("OCL", "OPENCL", "POCL", "CUDA_VIS", "HIP_VIS", "ROCR_", "GPU_", "ZE_", "RUSTICL", "LD_", "TUNE_LOGICAL")


def _question(language: str) -> list[Any]:
    """A new driver or compiler changes one of these files. New hardware takes a reboot, which changes the host's id."""
    if language == "c":
        settings: Any = c_compiler()
        files = [shutil.which(each) or "" for each in {*settings, "cc", "gcc", "clang"}]
    else:
        settings = {name: value for name, value in os.environ.items() if name.startswith(_STEERING)}
        vendors = [os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"), f"{sys.prefix}/etc/OpenCL/vendors"]
        files = [*vendors, *(each for folder in vendors for each in glob.glob(f"{glob.escape(folder)}/*.icd"))]
        files += ["/etc/ld.so.cache", *(f"{each}/pyopencl/.libs" for each in sys.path if each.endswith("-packages"))]
    return ["devices", language, host_id(), cpu_name(), cpu_features(), settings, sorted(map(stamp_of, files))]


def remember_devices(language: str, devices: Sequence[Device]) -> None:
    """A machine on which nothing works is probed again, since it may be mended at any moment."""
    if any(not each.fault for each in devices):
        remember(_question(language), list(map(asdict, devices)))


class ThisMachine:
    def __init__(self, language: str) -> None:
        self.language = language
        self._devices: list[Device] | None = None
        self._is_probed = False

    @property
    def devices(self) -> list[Device]:
        """Those that work. There are none if the probe itself fails."""
        if self._devices is None:
            noted = recall(_question(self.language)) or []
            found = [Device(**each | {"facts": DeviceFacts.from_json(each["facts"])}) for each in noted]
            self._devices = [each for each in found if not each.fault]
            if not found:
                self.probe_again()
        return self._devices

    def probe_again(self) -> bool:
        """Return whether this was the first real probe, and so may have brought news."""
        from tunefleet.devices.worker.probe import probe

        was_probed, self._is_probed = self._is_probed, True
        if not was_probed:
            try:
                self._devices = [each for each in probe([self.language]).devices if not each.fault]
            except TuneError:
                self._devices = []
        return not was_probed

    def device_of(self, device_class: str) -> Device | None:
        sized = (each.with_cores(cores_of(device_class)) for each in self.devices)
        return next((each for each in sized if each.device_class == device_class), None)

    def has(self, device_class: str) -> bool:
        return self.device_of(device_class) is not None
