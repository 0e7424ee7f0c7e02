"""The interfaces between tunefleet and a back end, gathered from where they are defined."""

from tunefleet.core.results import Status
from tunefleet.devices.backend import Backend, Context, Memory, MemorySpec, Program, Reuse, TrialError
from tunefleet.devices.deadline import Deadline
from tunefleet.devices.device import Device
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.language_record import Language
from tunefleet.workloads.plan import Plan

__all__ = [
    "Backend",
    "Context",
    "Deadline",
    "Device",
    "DeviceFacts",
    "Language",
    "Memory",
    "MemorySpec",
    "Plan",
    "Program",
    "Reuse",
    "Status",
    "TrialError",
]
