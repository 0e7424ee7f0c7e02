"""The arrays of NumPy, PyTorch and CuPy, as far as a call's key needs them. It imports none of those."""

import ctypes
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from tunefleet.core.errors import InputError

ALIGNMENT = 16
"""Compilers build other code for an address that is a multiple of this."""

Reader = Callable[[Any], tuple[int, Hashable]]
"""Gives an array's address, and all else about it that belongs to the key. It runs at every call."""

_BASES = {("numpy", "ndarray"): "numpy", ("torch", "Tensor"): "torch", ("cupy", "ndarray"): "cupy"}
_PLAIN_CLASSES = ("ndarray", "memmap", "Tensor", "Parameter")
_DATA_FIELD = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


def library_of(kind: type) -> str | None:
    """Return None unless it is a class of arrays."""
    names = ((base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__)
    return next((_BASES[name] for name in names if name in _BASES), None)


def _read_numpy(array: Any) -> tuple[int, Hashable]:
    # The address is the first field in NumPy's C interface. `array.ctypes.data` would take ten times as long.
    address = _word_at(id(array) + _DATA_FIELD).value
    return address, (array.dtype, array.shape, array.strides, address % ALIGNMENT)


def _read_torch(array: Any) -> tuple[int, Hashable]:
    address = array.data_ptr()
    return address, (array.dtype, array.shape, array.stride(), address % ALIGNMENT, array.get_device())


def _read_cupy(array: Any) -> tuple[int, Hashable]:
    address = array.data.ptr
    return address, (array.dtype, array.shape, array.strides, address % ALIGNMENT, array.data.device_id)


READERS: dict[str, Reader] = {"numpy": _read_numpy, "torch": _read_torch, "cupy": _read_cupy}


@dataclass(frozen=True)
class Layout:
    """How an array lies in memory. `strides` count elements. `gpu` is the name of its GPU, if it lies on one."""

    library: str
    type: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    address: int
    gpu: str = ""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def low(self) -> int:
        """The address of its lowest byte."""
        return self.address + sum(min(0, reach) for reach in self._reaches())

    @property
    def high(self) -> int:
        """The address after its highest byte."""
        if not self.size:
            return self.address
        return self.address + sum(max(0, reach) for reach in self._reaches()) + self.itemsize

    def _reaches(self) -> list[int]:
        if not self.size:
            return []
        return [(extent - 1) * stride * self.itemsize for extent, stride in zip(self.shape, self.strides, strict=True)]

    def overlaps(self, other: "Layout") -> bool:
        return max(self.low, other.low) < min(self.high, other.high)

    def __str__(self) -> str:
        text = f"{self.type}[{'x'.join(map(str, self.shape))}]"
        row_major = tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        if self.strides != row_major:
            text += f" strides {':'.join(map(str, self.strides))}"
        if self.address % ALIGNMENT:
            text += f" offset {self.address % ALIGNMENT}"
        return text


def layout_of(array: Any, subject: str) -> Layout:
    """Raises InputError, which starts with `subject`, if no copy could be the same to a kernel."""
    library = library_of(type(array))
    assert library
    if type(array).__name__ not in _PLAIN_CLASSES:
        raise InputError(f"{subject} is a {type(array).__name__}, which is more than its elements. Pass a plain array.")
    layout = _torch_layout(array, subject) if library == "torch" else _numpy_layout(array, library, subject)
    if layout.address % min(layout.itemsize, ALIGNMENT):
        raise InputError(f"{subject} lies at an address that is no multiple of its elements' size. Pass a copy.")
    return layout


def _torch_layout(array: Any, subject: str) -> Layout:
    import torch

    if array.layout != torch.strided or array.device.type not in ("cpu", "cuda"):
        raise InputError(f"{subject} is {array.layout} on {array.device}. Only dense ones on cpu or cuda are tuned.")
    if array.is_conj() or array.is_neg():
        raise InputError(f"{subject} is a conjugate or negative view. Pass its resolve_conj().resolve_neg().")
    gpu = torch.cuda.get_device_name(array.device) if array.is_cuda else ""
    type_name = str(array.dtype).removeprefix("torch.")
    return Layout("torch", type_name, array.element_size(), tuple(array.shape), array.stride(), array.data_ptr(), gpu)


def _numpy_layout(array: Any, library: str, subject: str) -> Layout:
    dtype = array.dtype
    if dtype.names or dtype.kind in "OSUTMm":
        raise InputError(f"{subject} holds {dtype}, and only arrays of numbers are tuned")
    if not dtype.isnative:
        raise InputError(f"{subject} has its bytes swapped. Convert it with astype.")
    if any(stride % dtype.itemsize for stride in array.strides):
        raise InputError(f"{subject} has strides that are no multiples of its elements' size. Pass a copy.")
    strides = tuple(stride // dtype.itemsize for stride in array.strides)
    address, _ = READERS[library](array)
    gpu = ""
    if library == "cupy":
        import cupy

        gpu = cupy.cuda.runtime.getDeviceProperties(array.device.id)["name"].decode()
    return Layout(library, dtype.name, dtype.itemsize, array.shape, strides, address, gpu)
