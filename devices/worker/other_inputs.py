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


def draws_if_blank(usual: Case, fixed: list[str], seed: int) -> list[dict[str, Array]]:
    """If every `in` array is one constant, as in a warm-up on zeros, return sets of random values for some of them.

    Integers may be indices or counts, so only zeros change, and at most to 1. A kernel may not run even on those, so
    the floats are also drawn alone.
    """
    read = {name: usual.input(name) for name, each in usual.instance.arguments.items() if _is_read(each)}
    if any((values != values.flat[0]).any() for values in read.values()):
        return []
    generator = np.random.default_rng(seed)
    floats = {}
    integers = {}
    for name, values in read.items():
        if name in fixed and is_float(values.dtype):
            floats[name] = generator.random(values.shape).astype(values.dtype)
        elif name in fixed and values.dtype.kind in "biu" and not values.any():
            is_one = generator.permutation(values.size) % 2 == 0
            integers[name] = is_one.reshape(values.shape).astype(values.dtype)
    draws = [floats] if floats else []
    if integers:
        draws.append(floats | integers)
    return draws


def _is_read(argument: Argument) -> bool:
    return argument.is_input and argument.access == "in"


def _halved(values: Array) -> Array:
    """Of structs, only the fields that are floats change."""
    halved = values.copy()
    for field in fields_of(halved).values():
        if is_float(field.dtype):
            field[...] = widened(field) / 2
    return halved
