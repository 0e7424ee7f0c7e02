"""The part of an output that counts, where `valid` says that not all of it does."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tunefleet.core.errors import InputError
from tunefleet.core.values import Array
from tunefleet.search.expressions.parse import Expression, whole_number
from tunefleet.workloads.instance import Instance


def row_length(instance: Instance, name: str) -> int:
    """The elements that stay together in an unordered output. Where it is column-major, they are a column."""
    argument = instance.arguments[name]
    shape = instance.shapes[name]
    if not argument.is_unordered:
        return 1
    return math.prod(shape[:-1] if argument.is_column_major else shape[1:])


def valid_elements(instance: Instance, name: str, count_in: Callable[[str], Array]) -> int:
    """Return how many of an output's first elements count. `count_in` gives the values of another output."""
    valid = instance.arguments[name].valid
    size = math.prod(instance.shapes[name])
    where = f"{instance.workload.origin}: arguments.{name}.valid"
    if valid is None:
        return size
    if isinstance(valid, Expression):
        count = whole_number(valid, instance.scope, 0)
    else:
        counter = count_in(valid)
        if counter.size != 1 or counter.dtype.kind not in "iu":
            raise InputError(f"{where}: {valid} must be one integer, not {counter.size:,} of {counter.dtype}")
        count = counter.item()
    row = row_length(instance, name)
    if not 0 <= count * row <= size:
        raise InputError(f"{where}: it is {count:,}, and {name} has room for {size // row:,}")
    return count * row


def padded(answer: Any, name: str, instance: Instance) -> tuple[Any, int]:
    """A reference may give only the part that counts. Return it with zeros after it, and how many elements it gave."""
    shape = instance.shapes[name]
    axis = -1 if instance.arguments[name].is_column_major else 0
    if isinstance(answer, Mapping) and answer:
        fields = {field: np.atleast_1d(values) for field, values in answer.items()}
        axis %= len(shape)  # A field that is an array has further axes.
        given = min(values.shape[axis] for values in fields.values()) * math.prod(shape) // shape[axis]
        return {field: _padded_to(values, shape[axis], axis) for field, values in fields.items()}, given
    try:
        array = np.atleast_1d(answer)
    except ValueError:
        return answer, 0  # It is no array, which is said where it is converted.
    return _padded_to(array, math.prod(shape) if array.ndim == 1 else shape[axis], axis), array.size


def _padded_to(array: Array, length: int, axis: int) -> Array:
    missing = list(array.shape)
    missing[axis] = max(0, length - array.shape[axis])
    return np.concatenate([array, np.zeros(missing, array.dtype)], axis)


def require_valid_part(given: int, name: str, instance: Instance, answers: Mapping[str, Array], where: str) -> None:
    """More would go unchecked, and less would be compared with zeros."""
    count = valid_elements(instance, name, answers.__getitem__)
    if given not in (count, answers[name].size):
        cause = f"it gives {given:,} elements of {name}, but `valid` makes {count:,} of them count"
        raise InputError(f"{where}: {cause}. Return those, or the whole array.")
