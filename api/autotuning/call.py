"""One call of a function: its arguments by name, and the problem under which its winner is stored."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

from tunefleet.autotuning.arrays import Layout, layout_of, library_of
from tunefleet.autotuning.parcel import text_of
from tunefleet.core.errors import InputError
from tunefleet.core.values import Problem, Value

KEY = "_call"
"""The problem value that has the whole key as text."""
_BYTES = "_bytes"
"""The size of all arrays. It tells which other call is the nearest."""


def names_of(positional: Sequence[str], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[str]:
    """Return a name for each argument, also for one that goes into `*args`."""
    further = [f"argument_{place}" for place in range(len(positional), len(args))]
    return [*positional[: len(args)], *further, *kwargs]


class Call:
    """`named` has the values that the user's `key` names, and `further` any others that belong to the key.

    `prepare` gets the arguments by name, and returns those to tune on. It leaves the caller's arrays alone.
    """

    def __init__(
        self,
        subject: str,
        positional: Sequence[str],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        named: Mapping[str, Any],
        further: Mapping[str, Any],
        prepare: Callable[[dict[str, Any]], dict[str, Any]] = dict,
    ) -> None:
        self._prepare = prepare
        self.subject = subject
        self.values = dict(zip(names_of(positional, args, kwargs), [*args, *kwargs.values()], strict=True))
        self.by_position = list(self.values)[: len(args)]
        self.named = named
        self._keyed = {**named, **further}
        for name, value in self._keyed.items():
            self._require_key(name, value)
        self.layouts = {
            name: layout_of(value, f"{subject}: the argument {name}")
            for name, value in self.values.items()
            if library_of(type(value))
        }
        if not self.layouts:
            raise InputError(f"{subject}: no argument is an array of NumPy, PyTorch or CuPy, so nothing can be checked")
        self._require_one_place()

    def _require_key(self, name: str, value: Any) -> None:
        if library_of(type(value)):
            raise InputError(f"{self.subject}: key names the array {name}. Every array's shape is in the key already.")
        try:
            hash(value)
        except TypeError:
            kind = type(value).__name__
            raise InputError(f"{self.subject}: {name} belongs to the key, but its {kind} has no hash") from None

    def _require_one_place(self) -> None:
        by_place: dict[Hashable, str] = {(each.library, each.gpu): name for name, each in self.layouts.items()}
        if len(by_place) > 1:
            first, second, *_ = by_place.values()
            raise InputError(f"{self.subject}: the arrays {first} and {second} must be of one library, on one device")

    @cached_property
    def starts(self) -> dict[str, Any]:
        """The values that the copies start from."""
        return self._prepare(self.values)

    @property
    def _any_array(self) -> Layout:
        return next(iter(self.layouts.values()))

    @property
    def library(self) -> str:
        return self._any_array.library

    @property
    def gpu(self) -> str:
        return self._any_array.gpu

    def lies_on(self, kind: str, name: str) -> bool:
        """Whether its arrays lie on a device of this kind and name."""
        return name == self.gpu if self.gpu else kind == "cpu"

    def overlapping(self) -> list[tuple[str, str]]:
        pairs = combinations(sorted(self.layouts), 2)
        return [(first, second) for first, second in pairs if self.layouts[first].overlaps(self.layouts[second])]

    @cached_property
    def key(self) -> str:
        """It has no number of a GPU, so that the ranks of a job, each on its own, share their winners."""
        parts = [f"{name}={self._text(name)}" for name in sorted(self._keyed)]
        parts += [f"{name}={self.layouts[name]}" for name in sorted(self.layouts)]
        for first, second in self.overlapping():
            parts.append(f"{second} at {first}{self.layouts[second].address - self.layouts[first].address:+}")
        return f"{self.library}: {'; '.join(parts)}"

    def _text(self, name: str) -> str:
        return text_of(self._keyed[name], f"{self.subject}: the argument {name}")

    @property
    def problem(self) -> Problem:
        size = sum(each.size * each.itemsize for each in self.layouts.values())
        return {name: self._problem_value(name) for name in self.named} | {_BYTES: size, KEY: self.key}

    def _problem_value(self, name: str) -> Value:
        value = self.named[name]
        if type(value).__module__ == "numpy" and hasattr(value, "item"):
            value = value.item()
        if type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
            plain: Value = value
            return plain
        return self._text(name)
