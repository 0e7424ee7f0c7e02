"""A study's inputs and reference answers."""

import io
import math
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from tunefleet.core.errors import InputError
from tunefleet.core.values import Array
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Argument, ArrayFile, Function, Problem, Range, Recipe
from tunefleet.workloads.t1_arrays import follow_recipe
from tunefleet.workloads.user_code import WorkloadCode

_FEW_OUTPUTS = 16
_EXTRA_DRAWS = 4
_WIDEST_HALF = 16.0
"""Sums of products of wider values would overflow float16."""


@dataclass(frozen=True)
class Draw:
    """Names one set of inputs. Floats that have the default fill lie within `reach` of zero."""

    problem: Problem
    seed: int
    reach: float = 1.0


@dataclass(frozen=True)
class Dataset:
    """Flat arrays by argument name. `expected` lacks the outputs that have no reference.

    `scales` has the typical size of each output's values, from which default tolerances follow.
    """

    inputs: dict[str, Array]
    expected: dict[str, Array] = field(default_factory=dict)
    scales: dict[str, float] = field(default_factory=dict)
    is_random: bool = False


def has_default_floats(instance: Instance) -> bool:
    """Whether a draw's `reach` changes any input."""
    arguments = instance.arguments.items()
    return any(each.is_input and each.fill is None and instance.dtypes[name].kind in "fc" for name, each in arguments)


def typical_size(values: Array) -> float:
    """The median, so that a few huge values cannot excuse errors in all the others."""
    if values.dtype.kind not in "fc":
        return 0.0
    sizes = np.abs(values[:: max(1, values.size >> 16) | 1]).astype(np.float64)
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 0.0


def _memory_bytes() -> int:
    """Return the size of this machine's memory, or of its container's."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return physical


def require_room(instance: Instance) -> None:
    """Linux would grant the memory, and kill the job when it is used. Every array is held at least twice."""
    size = sum(math.prod(shape) * instance.dtypes[name].itemsize for name, shape in instance.shapes.items())
    if size > (most := _memory_bytes() // 2):
        limit = f"the limit here of {most / 2**30:.1f} GiB, which is half of this machine's memory"
        raise InputError(
            f"{instance.workload.origin}: arguments: together they take {size / 2**30:.1f} GiB, over {limit}"
        )


def make_dataset(instance: Instance, seed: int, reach: float = 1.0, code: WorkloadCode | None = None) -> Dataset:
    """`code` is needed if the workload has any."""
    require_room(instance)
    try:
        return _Maker(instance, reach, code).dataset(seed)
    except MemoryError:
        raise InputError(f"{instance.workload.origin}: the arguments do not fit in this machine's memory") from None


class _Maker:
    def __init__(self, instance: Instance, reach: float, code: WorkloadCode | None) -> None:
        self._instance, self._reach, self._code = instance, reach, code
        self._is_random = False
        workload, scope = instance.workload, instance.scope
        self._origin = workload.origin
        self._fixed = {name for name, each in workload.derived.items() if self._is_fixed(each)}
        self._values: dict[str, Any] = dict(instance.problem)
        for argument in workload.arguments:
            if argument.value and self._is_fixed(argument.value):
                scalar = instance.scalar(argument.name, argument.value, scope)
                self._values[argument.name] = int(scalar) if scalar.dtype.kind in "iu" else scalar

    def _is_fixed(self, expression: Expression) -> bool:
        return self._instance.workload.inputs_of(expression) <= self._instance.problem.keys()

    def dataset(self, seed: int) -> Dataset:
        inputs = self._inputs([seed])
        expected = self._expected(inputs)
        samples = [expected]
        # One result can be near zero by chance, and would then set a tolerance that rounding alone exceeds.
        if any(each.size < _FEW_OUTPUTS and each.dtype.kind in "fc" for each in expected.values()):
            samples += [self._expected(self._inputs([seed, draw])) for draw in range(1, _EXTRA_DRAWS + 1)]
        scales = {name: typical_size(np.concatenate([sample[name] for sample in samples])) for name in expected}
        return Dataset({name: array.ravel() for name, array in inputs.items()}, expected, scales, self._is_random)

    def _inputs(self, seed: list[int]) -> dict[str, Array]:
        inputs: dict[str, Array] = {}
        for argument in self._instance.workload.arguments:
            if argument.is_input:
                random = np.random.default_rng([zlib.crc32(argument.name.encode()), *seed])
                unused = random.bit_generator.state
                inputs[argument.name] = self._fill(argument, random, inputs)
                self._is_random |= random.bit_generator.state != unused
        return inputs

    def _fill(self, argument: Argument, random: np.random.Generator, earlier: Mapping[str, Array]) -> Array:
        name, instance = argument.name, self._instance
        shape, dtype, key = instance.shapes[name], instance.dtypes[name], f"arguments.{name}.fill"
        match argument.fill:
            case Expression():
                return np.full(shape, instance.constant_fill(argument))
            case ArrayFile(file=file):
                try:
                    content = io.BytesIO(instance.workload.bundle.files[file])
                    values = np.lib.format.read_array(content, allow_pickle=False)
                except (ValueError, EOFError, OSError, TokenError) as error:
                    raise InputError(f"{self._origin}: {key}: {file} is not a plain .npy array: {error}") from None
            case Function():
                values = self._call(argument.fill, key, {"rng": random, "shape": shape, "dtype": dtype, **earlier})
            case Recipe():
                values = self._follow(argument.fill, name, random)
            case Range():
                return self._within(argument.fill, name, random)
            case _:
                values = random_array(random, shape, dtype)
                if dtype.kind in "fc" and self._reach != 1:
                    values *= min(self._reach, _WIDEST_HALF) if dtype == np.float16 else self._reach
                return values
        return self._conform(values, name, key)

    def _within(self, bounds: Range, name: str, random: np.random.Generator) -> Array:
        instance = self._instance
        shape, dtype = instance.shapes[name], instance.dtypes[name]
        low, high = (instance.scalar(name, each, instance.scope).real.item() for each in (bounds.low, bounds.high))
        if not (low < high and math.isfinite(high - low)):
            raise bounds.high.error(f"a range needs a finite `low` below its `high`, unlike {low} and {high}")
        if dtype.kind in "biu":
            return np.asarray(random.integers(low, high, shape, dtype, endpoint=True))
        real = np.finfo(dtype).dtype
        values = random.uniform(low, high, (*shape, 2) if dtype.kind == "c" else shape).astype(real)
        below_high = np.nextafter(real.type(high), real.type(low))  # Rounding may have reached it.
        return np.asarray(np.minimum(values, below_high).view(dtype).reshape(shape))

    def _follow(self, recipe: Recipe, name: str, random: np.random.Generator) -> Array:
        instance, where = self._instance, f"{self._origin}: {name}"
        count = math.prod(instance.shapes[name])
        return follow_recipe(recipe, count, instance.dtypes[name], random, instance.workload.bundle, where)

    def _expected(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        workload, key = self._instance.workload, "check.reference"
        if workload.check.reference is None:
            return {}
        outputs = [
            each.name for each in workload.arguments if each.is_output and each.name not in workload.unreferenced
        ]
        if isinstance(reference := workload.check.reference, Function):
            answers = self._call(reference, key, inputs)
        else:
            answers = {name: self._follow(each, name, np.random.default_rng(0)) for name, each in reference.items()}
        if not isinstance(answers, Mapping) and answers is not None and len(outputs) == 1:
            answers = {outputs[0]: answers}
        if not isinstance(answers, Mapping) or set(answers) != set(outputs):
            found = list(answers) if isinstance(answers, Mapping) else type(answers).__name__
            raise InputError(f"{self._origin}: {key}: it must return a dict with the keys {outputs}, not {found}")
        expected = {name: self._conform(answers[name], name, key).ravel() for name in outputs}
        for name in outputs if isinstance(reference, Function) else ():
            self._require_fit(np.ravel(answers[name]), expected[name], name)
        return expected

    def _require_fit(self, given: Array, stored: Array, name: str) -> None:
        """An answer that wraps or overflows as the kernel's does would let that kernel pass."""
        if given.dtype == stored.dtype:
            return
        if stored.dtype.kind not in "fc":
            lost = given != stored
        elif self._reach == 1:
            lost = np.isfinite(given) & ~np.isfinite(stored)
        else:
            return
        if lost.any():
            value, dtype = given[lost.argmax()], stored.dtype
            raise InputError(
                f"{self._origin}: check.reference: the answer {value} for {name} does not fit its type, {dtype}. "
                f'Widen the type or use smaller inputs. If it is meant to wrap or round, return .astype("{dtype}").'
            )

    def _conform(self, values: Any, name: str, key: str) -> Array:
        shape, dtype = self._instance.shapes[name], self._instance.dtypes[name]
        try:
            array = np.asarray(values)
        except ValueError as error:
            raise InputError(f"{self._origin}: {key}: the values for {name} are not an array: {error}") from None
        if array.dtype.kind not in ("biufc" if dtype.kind == "c" else "biuf"):
            raise InputError(f"{self._origin}: {key}: the values for {name} are {array.dtype}, not {dtype}")
        given, declared = ([extent for extent in each if extent != 1] for each in (array.shape, shape))
        if array.size != np.prod(shape) or (len(given) == len(declared) and given != declared):
            raise InputError(f"{self._origin}: {key}: {name} has the shape {shape}, but the values have {array.shape}")
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(array.astype(dtype).reshape(shape))

    def _call(self, function: Function, key: str, arrays: Mapping[str, Any]) -> Any:
        offered = {**arrays, **self._values} | {name: each for name, each in arrays.items() if hasattr(each, "flat")}
        derived = {name: partial(self._instance.scope.__getitem__, name) for name in self._fixed}
        assert self._code
        return self._code.call(function, f"{self._origin}: {key}", offered, derived)


def random_array(random: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Floats lie in [-1, 1). Bytes take all their values, and wider integers stay small enough to sum."""
    if dtype.kind == "c":
        return random_array(random, (*shape, 2), np.finfo(dtype).dtype).view(dtype).reshape(shape)
    if dtype.kind == "f":
        values = random.random(shape, np.float64 if dtype == np.float64 else np.float32)
        values *= 2
        values -= 1
        return np.asarray(values.astype(dtype, copy=False))
    if dtype.kind == "b":
        return np.asarray(random.integers(2, size=shape).astype(dtype))
    bounds = np.iinfo(dtype)
    return np.asarray(random.integers(max(bounds.min, -1000), min(bounds.max, 1000), shape, dtype, endpoint=True))
