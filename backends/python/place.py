"""Where a Python kernel's arrays lie and its work is timed: on the host, or on a GPU."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from tunefleet.devices.backend import Memory, MemorySpec

Work = Callable[[], object]


class Stages(NamedTuple):
    """A config's calls. `before` and `after` are None if it has no such calls."""

    before: Work | None
    timed: Work
    after: Work | None


class Form(NamedTuple):
    """How a kernel sees some bytes."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_column_major: bool = False

    @property
    def size(self) -> int:
        return int(np.prod(self.shape)) * self.dtype.itemsize

    def shaped(self, flat: Any) -> Any:
        """`flat` is an array of NumPy, PyTorch or CuPy. The result shares its memory."""
        if not self.is_column_major:
            return flat.reshape(self.shape)
        array = flat.reshape(self.shape[::-1])
        rank = len(self.shape)
        for axis in range(rank // 2):
            array = array.swapaxes(axis, rank - 1 - axis)
        return array


class Place(Protocol):
    """Its methods raise whatever the kernel or the array library raises."""

    def allocate(self, spec: MemorySpec) -> Memory: ...

    def array(self, memory: Any, form: Form) -> Any:
        """Return the library's array for the bytes between the guards. Raises TypeError if it lacks the type."""

    def launch(self, stages: Stages) -> float:
        """Run all the stages once, and return the milliseconds of the timed one."""

    def sample(self, stages: Stages, memory: Iterable[Any], is_cold: bool) -> float:
        """Return the milliseconds of the timed stage on restored memory. It has run before."""

    def wait(self) -> None:
        """Return when all work is done. If that raises, this process can no longer use the device."""


def torch_type(dtype: np.dtype[Any]) -> Any:
    import torch

    found = getattr(torch, dtype.name, None)
    if not isinstance(found, torch.dtype):
        raise TypeError(f"PyTorch has no arrays of {'structs' if dtype.names else dtype.name}")
    return found
