"""This machine's devices, from a note of the last probe for as long as nothing that decides them has changed."""

import glob
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import asdict
from string import Template
from typing import Any

from tunefleet.core.errors import TuneError
from tunefleet.core.files import stamp_of
from tunefleet.devices.device import Device
from tunefleet.devices.host.cpu import cpu_features, cpu_name, host_id
from tunefleet.storage.cache_folder import recall, remember
from tunefleet.storage.device_classes import cores_of
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.language_record import DriverTraces
from tunefleet.workloads.languages import find_language


def remember_devices(language: str, devices: Sequence[Device]) -> None:
    """A machine on which nothing works is probed again, since it may be mended at any moment."""
    question = _question(language)
    if question and any(not device.fault for device in devices):
        remember(question, list(map(asdict, devices)))


def _recall_devices(language: str) -> list[Device]:
    question = _question(language)
    if not question:
        return []
    devices = []
    for noted in recall(question) or []:
        noted["facts"] = DeviceFacts.from_json(noted["facts"])
        devices.append(Device(**noted))
    return devices


def _question(language: str) -> list[Any] | None:
    """Return all that decides the devices, if known. New hardware takes a reboot, which changes the host's id."""
    traces = find_language(language).driver_traces
    if traces is None:
        return None
    settings = {name: value for name, value in os.environ.items() if name.startswith(traces.variables)}
    stamps = sorted(map(stamp_of, _traced_files(traces)))
    return ["devices", language, host_id(), cpu_name(), cpu_features(), settings, stamps]


def _traced_files(traces: DriverTraces) -> set[str]:
    commands = os.path.expandvars(" ".join(traces.programs))
    files = {shutil.which(word) or "" for word in shlex.split(commands)}
    package_folders = [folder for folder in sys.path if folder.endswith("-packages")]
    variables = {name: glob.escape(value) for name, value in os.environ.items()}
    for path in traces.paths:
        pattern = Template(path).safe_substitute(variables)
        for folder in (sys.prefix, *package_folders):
            files.update(glob.glob(os.path.join(glob.escape(folder), pattern)))
    return files


class ThisMachine:
    def __init__(self, language: str) -> None:
        self.language = language
        self._devices: list[Device] | None = None
        self._is_probed = False

    @property
    def devices(self) -> list[Device]:
        """Those that work. There are none if the probe itself fails."""
        if self._devices is None:
            noted = _recall_devices(self.language)
            self._devices = _working(noted)
            if not noted:
                self.probe_again()
        return self._devices

    def probe_again(self) -> bool:
        """Return whether this was the first real probe, and so may have brought news."""
        from tunefleet.devices.worker.probe import probe

        if self._is_probed:
            return False
        self._is_probed = True
        try:
            self._devices = _working(probe([self.language]).devices)
        except TuneError:
            self._devices = []
        return True

    def device_of(self, device_class: str) -> Device | None:
        for device in self.devices:
            sized = device.with_cores(cores_of(device_class)).as_stored(lambda stored: stored == device_class)
            if sized.device_class == device_class:
                return sized
        return None

    def has(self, device_class: str) -> bool:
        return self.device_of(device_class) is not None


def _working(devices: Sequence[Device]) -> list[Device]:
    return [device for device in devices if not device.fault]
