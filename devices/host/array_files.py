"""Arrays that lie in .npy files. All processes share a mapped one, and Linux can drop it if memory is short."""

import mmap
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from tunefleet.core.values import Array

_FOR_LARGE_FILES = "/var/tmp"


def map_array(path: Path, dtype: np.dtype[Any] | None = None) -> Array:
    """`dtype` is needed for narrow floats, which the file has as plain bytes."""
    mapped = np.load(path, mmap_mode="r")
    if dtype is not None and dtype != mapped.dtype:
        mapped = np.memmap(path, dtype, "r", mapped.offset, mapped.shape)
    return np.asarray(mapped)


def place_of(values: Array) -> tuple[str, int] | None:
    """Return the file and the offset of an array that `map_array` gave, or None for any other."""
    mapped = values.base
    if isinstance(mapped, np.memmap) and mapped.nbytes == values.nbytes:
        return str(mapped.filename), mapped.offset
    return None


def let_go(values: Array, kept_bytes: int = 0) -> None:
    """Give up the pages of an array that `map_array` gave, but for its first ones. They come back when read."""
    assert values.base is not None and isinstance(values.base.base, mmap.mmap)
    values.base.base.madvise(mmap.MADV_DONTNEED, kept_bytes // mmap.PAGESIZE * mmap.PAGESIZE)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def folder_on_disk() -> str | None:
    """Return a better place for arrays than the temporary folder, if that lies in memory and was not chosen."""
    if "TMPDIR" in os.environ or not _is_in_memory(tempfile.gettempdir()):
        return None
    if os.access(_FOR_LARGE_FILES, os.W_OK) and not _is_in_memory(_FOR_LARGE_FILES):
        return _FOR_LARGE_FILES
    return None


def _is_in_memory(folder: str) -> bool:
    path = Path(folder).resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    innermost = sorted(mounts, key=lambda mount: len(mount.mountpoint))[-1:]
    return any(mount.fstype == "tmpfs" for mount in innermost)
