"""The energy of processor sockets, from the RAPL counters in Linux's powercap folder."""

import re
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tunefleet.devices.backend import NoEnergyError
from tunefleet.devices.energy.counter import Counter

_ZONE = re.compile(r"intel-rapl:\d+")
"""AMD's have this name too. A further number marks a part of a zone, and `intel-rapl-mmio` repeats a zone."""
_PACKAGE = re.compile(r"package-(\d+)(-die-\d+)?")
"""This leaves out `psys`, which is the whole platform's."""
_LOOK_EVERY_S = 10.0
"""A counter takes minutes to wrap, so none wraps twice unseen, however long a launch is."""


class _Zone:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "energy_uj"
        self._range_uj = _number_in(folder / "max_energy_range_uj")
        self._last_uj = _number_in(self._file)
        self._total_uj = 0

    def total_uj(self) -> int:
        now_uj = _number_in(self._file)
        self._total_uj += now_uj - self._last_uj
        if now_uj < self._last_uj:
            self._total_uj += self._range_uj
        self._last_uj = now_uj
        return self._total_uj


class RaplCounter(Counter):
    step_s = 0.001
    window_s = 0.2

    def __init__(self, folder: Path, sockets: Collection[int]) -> None:
        self._zones = [_Zone(zone) for socket in sockets for zone in _zones_of(socket, folder)]
        self._lock = threading.Lock()

    def joules(self) -> float:
        with self._lock:
            return sum(zone.total_uj() for zone in self._zones) / 1e6

    def require_alone(self) -> None:
        """The worker's locks keep other jobs off the socket. Nothing tells of other programs."""

    def follow_wraps(self) -> None:
        threading.Thread(target=self._look_for_ever, name="rapl", daemon=True).start()

    def _look_for_ever(self) -> None:
        while True:
            time.sleep(_LOOK_EVERY_S)
            with suppress(NoEnergyError):  # The next reading says why.
                self.joules()


def _zones_of(socket: int, folder: Path) -> list[Path]:
    """/sys/class/powercap lists the zones itself, and /sys/devices/virtual/powercap has them one folder down."""
    found = {path.name: path for parent in (folder / "intel-rapl", folder) for path in parent.glob("intel-rapl:*")}
    zones = []
    for name, path in sorted(found.items()):
        package = _ZONE.fullmatch(name) and _PACKAGE.fullmatch(_text_of(path / "name"))
        if package and int(package[1]) == socket:
            zones.append(path)
    if not zones:
        raise NoEnergyError(
            f"{folder} has no RAPL counter for socket {socket}. On an Intel or AMD machine that is not virtual, "
            "`sudo modprobe intel_rapl_msr` adds it. In a container, mount the host's /sys/devices/virtual/powercap, "
            "and name that folder in TUNE_POWERCAP_DIR."
        )
    return zones


def _text_of(file: Path) -> str:
    try:
        return file.read_text(errors="replace").strip()
    except PermissionError:
        mend = f"sudo chmod a+r {file.parent.parent}/intel-rapl:*/{file.name}"
        raise NoEnergyError(f"this user may not read {file}. `{mend}` allows it, until the next boot.") from None
    except OSError as error:
        raise NoEnergyError(f"{file} cannot be read: {error.strerror}") from None


def _number_in(file: Path) -> int:
    text = _text_of(file)
    if not text.isdecimal():
        raise NoEnergyError(f"{file} holds {text[:40]!r}, which is no count of microjoules")
    return int(text)
