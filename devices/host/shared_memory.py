"""Files in memory that two processes can map."""

import ctypes
import os

_CLOSE_ON_EXEC = 1


def memory_file(name: str, size: int) -> int:
    """Return its descriptor. Pythons that are built for an old libc, as conda's are, have no `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    os.ftruncate(descriptor, size)
    return descriptor
