"""As much of CuPy as the back end calls. An array is only its address, which it takes from the DLPack capsule."""

import ctypes
from types import SimpleNamespace

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
in_use = {}


class Array:
    def __init__(self, address):
        self.address = address

    def view(self, dtype):
        return self

    def reshape(self, shape, order):
        return self


def from_dlpack(lender):
    assert lender.__dlpack_device__() == (2, in_use["device"])
    return Array(ctypes.c_uint64.from_address(_pointer_in(lender.__dlpack__(), b"dltensor")).value)


def _usable(name):
    return lambda value: SimpleNamespace(use=lambda: in_use.update({name: value}))


cuda = SimpleNamespace(Device=_usable("device"), ExternalStream=_usable("stream"))
