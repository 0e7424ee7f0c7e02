"""Finds the PCI domains of AMD's GPUs, which ROCm's OpenCL does not tell, in its kernel driver's list."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_MASKS = ("ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
"""Each picks from what the one before has left."""

_Node = dict[str, int]


def pci_domains(locations: Sequence[int]) -> list[int]:
    """Return a domain for each GPU that ROCm lists. A location has the bus, the device and the function, in 16 bits."""
    gpus = _gpus()
    visible = gpus
    for variable in _MASKS:
        if mask := os.environ.get(variable):
            visible = _picked(visible, mask)
    if [gpu["location_id"] for gpu in visible] == list(locations):
        return [gpu["domain"] for gpu in visible]
    domains = {gpu["location_id"]: gpu["domain"] for gpu in gpus}
    return [domains.get(location, 0) for location in locations]


def _gpus() -> list[_Node]:
    """They come in ROCm's order. Those that a cgroup denies to this process cannot be read, and it skips them too."""
    gpus = []
    for folder in sorted(NODES.glob("[0-9]*"), key=lambda folder: int(folder.name)):
        with contextlib.suppress(OSError, ValueError):
            pairs = map(str.split, (folder / "properties").read_text().splitlines())
            node = {"domain": 0, "location_id": 0, "unique_id": 0} | {name: int(value) for name, value in pairs}
            if node.get("simd_count"):
                gpus.append(node)
    return gpus


def _picked(gpus: list[_Node], mask: str) -> list[_Node]:
    named = {str(position): gpu for position, gpu in enumerate(gpus)}
    named |= {f"gpu-{gpu['unique_id']:016x}": gpu for gpu in gpus}
    names = [name.strip() for name in mask.lower().split(",")]
    return [named[name] for name in names if name in named]
