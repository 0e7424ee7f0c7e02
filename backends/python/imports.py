"""Notes what a kernel imports from outside its workload: packages by their versions, other modules by their content."""

import re
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution, packages_distributions

from tunefleet.backends.python.modules import place_of
from tunefleet.devices.user_code.file_reads import loaded_libraries
from tunefleet.workloads.outside_files import OutsideFiles, as_seen_now, packages_as_seen_now

_INSTALLED = re.compile(r"/(?:site|dist)-packages/(\w+)")
_SERVING_ANOTHER = {"numba": ["numba-cuda"], "triton": ["pytorch-triton", "pytorch-triton-rocm", "triton-rocm"]}
"""Packages that give a module of another name, or that replace a part of it."""


class Imports:
    """`seen` grows with each kernel. A module that one kernel has imported is not imported again for the next."""

    def __init__(self) -> None:
        self.seen: OutsideFiles = packages_as_seen_now(["numpy"])
        # The temporary folder is this worker's own, and has the workload's unpacked files.
        self._ignored = (sysconfig.get_path("stdlib") + "/", tempfile.gettempdir() + "/")

    @contextmanager
    def noting(self) -> Iterator[None]:
        before = set(sys.modules)
        libraries_before = loaded_libraries()
        try:
            yield
        finally:
            new = [name for name in sys.modules.keys() - before if name.partition(".")[0] != "tunefleet"]
            self._note([place_of(sys.modules[name]) for name in new])
            libraries = loaded_libraries() - libraries_before
            self._note([path for path in libraries if not _INSTALLED.search(path)])

    def note_library(self, name: str) -> None:
        """Note one that was imported on the kernel's behalf."""
        self.seen |= packages_as_seen_now(_packages_of(name))

    def _note(self, places: list[str]) -> None:
        files = []
        libraries = set()
        for place in places:
            installed = _INSTALLED.search(place)
            if installed and _packages_of(installed[1]):
                libraries.add(installed[1])
            elif installed or (place.startswith("/") and not place.startswith(self._ignored)):
                files.append(place)
        self.seen |= as_seen_now(files)
        for name in libraries:
            self.note_library(name)


@cache
def _packages_of(module: str) -> list[str]:
    """Return the installed packages that a top-level module comes from."""
    packages = list(filter(_is_installed, [module, *_SERVING_ANOTHER.get(module, [])]))
    return packages or _all_packages().get(module, [])


def _is_installed(package: str) -> bool:
    try:
        distribution(package)
    except PackageNotFoundError:
        return False
    return True


@cache
def _all_packages() -> dict[str, list[str]]:
    """This reads the file list of every package, so it is the last resort."""
    return dict(packages_distributions())
