"""Loads the libraries of the user's own ROCm."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path

from tunefleet.core.errors import TuneError

_USUAL_FOLDER = "/opt/rocm"


class MissingLibraryError(TuneError):
    """There is no file of this name, not even a broken one."""


def load_library(name: str, versions: Sequence[int] = (7, 6)) -> ctypes.CDLL:
    """Look in ROCM_PATH, then in /opt/rocm, then wherever the loader looks. Raise TuneError if none can be loaded."""
    files = [f"{name}.so.{version}" for version in versions]
    files.append(f"{name}.so")
    roots = filter(None, [os.environ.get("ROCM_PATH"), _USUAL_FOLDER])
    paths = [os.path.join(root, "lib", file) for root in roots for file in files]
    for candidate in [*paths, *files]:
        try:
            return ctypes.CDLL(candidate)
        except OSError as error:
            # To go on past a broken library would mix the parts of two ROCms.
            if not str(error).startswith(f"{candidate}: cannot open shared object file"):
                raise TuneError(f"ROCm's {candidate} cannot be loaded: {error}") from None
    raise MissingLibraryError(f"{name}.so is not found. Install ROCm 6 or later, or set ROCM_PATH to its folder")


def loaded_file(name: str) -> Path:
    """Return the real file behind a library that this process has loaded."""
    lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    paths = [Path(line.split(maxsplit=5)[-1]) for line in lines]
    return next(path for path in paths if path.name.startswith(f"{name}.so"))
