"""Lends guarded memory to an array library, with no copy."""

import ctypes
import math
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any, Literal

import numpy as np

from tunefleet.core.values import Array

_UNSIGNED = 1
"""DLPack's code for the type."""
_CAPSULE_NAME = b"dltensor"
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Space(IntEnum):
    """Where memory lies, in DLPack's numbers."""

    HOST = 1
    CUDA = 2
    ROCM = 10


class _ManagedTensor(ctypes.Structure):
    """DLPack's DLManagedTensor, with its nested structs written out."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("space", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("type_bits", ctypes.c_uint8),
        ("type_lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
    )


@cache
def _description(address: int, size: int, space: Space, device: int) -> _ManagedTensor:
    """It is kept for good, since a borrower reads it when it lets go, and may do that at any time."""
    shape = (ctypes.c_int64 * 1)(size)
    strides = (ctypes.c_int64 * 1)(1)
    return _ManagedTensor(address, space, device, 1, _UNSIGNED, 8, 1, shape, strides)


@dataclass(frozen=True)
class Loan:
    """One array argument. Through DLPack it is plain bytes, so that a library may view them as any type that it has.

    What is made of it is valid for as long as the memory is.
    """

    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    space: Space = Space.HOST
    device: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __dlpack__(self, **_: object) -> object:
        description = _description(self.address, self.size, self.space, self.device)
        return _new_capsule(ctypes.addressof(description), _CAPSULE_NAME, None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return int(self.space), self.device

    def as_numpy(self) -> Array:
        memory = memoryview((ctypes.c_uint8 * self.size).from_address(self.address))
        return np.frombuffer(memory, self.dtype).reshape(self.shape, order=self.order)

    def as_torch(self) -> Any:
        import torch

        flat = torch.from_dlpack(self).view(getattr(torch, self.dtype.name))
        if self.order == "C":
            return flat.reshape(self.shape)
        return flat.reshape(self.shape[::-1]).permute(*reversed(range(len(self.shape))))

    def as_cupy(self) -> Any:
        import cupy

        return cupy.from_dlpack(self).view(self.dtype).reshape(self.shape, order=self.order)

    def as_numba(self) -> Any:
        """Numba reads no DLPack, but NVIDIA's older interface."""
        from numba import cuda

        interface = self.as_numpy().__array_interface__  # This touches none of the memory.
        return cuda.from_cuda_array_interface(interface | {"typestr": self.dtype, "version": 3}, sync=False)
