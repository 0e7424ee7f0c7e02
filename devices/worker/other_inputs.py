"""Other values for inputs that come from a file or a function, and so are the same for every seed."""

import numpy as np

from tunefleet.core.values import Array
from tunefleet.devices.protocol import Case
from tunefleet.workloads.dtypes import fields_of, has_floats, is_float, widened
from tunefleet.workloads.parts import Argument


def changed_a_little(usual: Case, fixed: list[str]) -> dict[str, Array]:
    """Floats are halved and bytes move up by one. Wider integers may be indices, so they move only as a last resort."""
    inputs = {name: usual.input(name) for name in fixed}
    floats = {name: _halved(values) for name, values in inputs.items() if has_floats(values.dtype)}
    moved = {name: np.roll(values, 1) for name, values in inputs.items() if values.itemsize == 1}
    return floats | moved or {name: np.roll(values, 1) for name, values in inputs.items()}


def drawn_if_blank(usual: Case, fixed: list[str], seed: int) -> dict[str, Array]:
    """If every `in` array is one constant, as in a warm-up on zeros, return random values for those of floats."""
    read = {name: usual.input(name) for name, each in usual.instance.arguments.items() if _is_read(each)}
    if any((values != values.flat[0]).any() for values in read.values()):
        return {}
    generator = np.random.default_rng(seed)
    blank = {name: values for name, values in read.items() if name in fixed and is_float(values.dtype)}
    return {name: generator.random(values.shape).astype(values.dtype) for name, values in blank.items()}


def _is_read(argument: Argument) -> bool:
    return argument.is_input and argument.access == "in"


def _halved(values: Array) -> Array:
    """Of structs, only the fields that are floats change."""
    halved = values.copy()
    for field in fields_of(halved).values():
        if is_float(field.dtype):
            field[...] = widened(field) / 2
    return halved
