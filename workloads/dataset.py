"""A study's inputs and reference answers."""

import io
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from tunefleet.core.errors import InputError
from tunefleet.core.quotas import memory_bytes
from tunefleet.core.values import Array
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Argument, ArrayFile, Function, Problem, Range, Recipe
from tunefleet.workloads.t1_arrays import follow_recipe
from tunefleet.workloads.user_code import WorkloadCode

LARGE_BYTES = 16 << 20
"""From this size on, arguments travel as files, and nothing of their size is kept only to save time."""

_REFERENCE = "check.reference"
_FEW_OUTPUTS = 16
_EXTRA_DRAWS = 4
"""An output with few elements gets its typical size from this many more sets of inputs."""
_DRAWN_AT_ONCE = 1 << 16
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
    With a `folder`, the arrays lie there as files, and a worker on the same machine needs nothing else.
    """

    inputs: dict[str, Array]
    expected: dict[str, Array] = field(default_factory=dict)
    scales: dict[str, float] = field(default_factory=dict)
    is_random: bool = False
    folder: Path | None = None

    def save(self, folder: Path) -> None:
        for name, values in self.inputs.items():
            np.save(input_file(folder, name), values)
        for name, values in self.expected.items():
            np.save(expected_file(folder, name), values)


def input_file(folder: Path, name: str) -> Path:
    return folder / f"input-{name}.npy"


def expected_file(folder: Path, name: str) -> Path:
    return folder / f"expected-{name}.npy"


def has_default_floats(instance: Instance) -> bool:
    """Whether a draw's `reach` changes any input."""
    for name, argument in instance.arguments.items():
        if argument.is_input and argument.fill is None and instance.dtypes[name].kind in "fc":
            return True
    return False


def spread_sample(values: Array) -> Array:
    """Return a view of about 65,000 of the values, or of all if they are not many more."""
    stride = (values.size >> 16) | 1  # An odd one does not keep to one column of a power-of-two matrix.
    return values[::stride]


def typical_size(values: Array) -> float:
    """The median, so that a few huge values cannot excuse errors in all the others."""
    if values.dtype.kind not in "fc":
        return 0.0
    sizes = np.abs(spread_sample(values)).astype(np.float64)
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    if not sizes.size:
        return 0.0
    return float(np.median(sizes))


def require_room(instance: Instance) -> None:
    """Linux would grant the memory, and kill the job when it is used. Every array is held at least twice."""
    size = instance.data_bytes
    most = memory_bytes() // 2
    if size > most:
        limit = f"the limit here of {most / 2**30:.1f} GiB, which is half of the memory that this job may use"
        raise InputError(
            f"{instance.workload.origin}: arguments: together they take {size / 2**30:.1f} GiB, over {limit}"
        )


def make_dataset(instance: Instance, seed: int, reach: float = 1.0, code: WorkloadCode | None = None) -> Dataset:
    """`code` is needed if the workload has any."""
    require_room(instance)
    try:
        return _DatasetMaker(instance, reach, code).dataset(seed)
    except MemoryError:
        raise InputError(f"{instance.workload.origin}: the arguments do not fit in this machine's memory") from None


class _DatasetMaker:
    def __init__(self, instance: Instance, reach: float, code: WorkloadCode | None) -> None:
        self._instance = instance
        self._reach = reach
        self._code = code
        self._is_random = False
        self._origin = instance.workload.origin
        derived = instance.workload.derived
        self._fixed_derived = {name for name, expression in derived.items() if self._is_fixed(expression)}
        self._scalars = self._fixed_scalars()

    def _fixed_scalars(self) -> dict[str, Any]:
        """Return the problem's values, and the scalar arguments that follow from them."""
        instance = self._instance
        scalars: dict[str, Any] = dict(instance.problem)
        for argument in instance.workload.arguments:
            if argument.value and self._is_fixed(argument.value):
                scalar = instance.scalar(argument.name, argument.value, instance.scope)
                if scalar.dtype.kind in "iu":
                    scalar = int(scalar)  # Arithmetic on NumPy's integers would wrap.
                scalars[argument.name] = scalar
        return scalars

    def _is_fixed(self, expression: Expression) -> bool:
        """Whether it has one value for all configs and devices."""
        return self._instance.workload.inputs_of(expression) <= self._instance.problem.keys()

    def dataset(self, seed: int) -> Dataset:
        inputs = self._inputs([seed])
        expected = self._expected(inputs)
        samples = [expected]
        # One result can be near zero by chance, and would then set a tolerance that rounding alone exceeds.
        if any(answer.size < _FEW_OUTPUTS and answer.dtype.kind in "fc" for answer in expected.values()):
            samples += [self._expected(self._inputs([seed, draw])) for draw in range(1, _EXTRA_DRAWS + 1)]
        scales = {}
        for name in expected:
            answers = expected[name]
            if len(samples) > 1:
                answers = np.concatenate([sample[name] for sample in samples])
            scales[name] = typical_size(answers)
        flat_inputs = {name: array.ravel() for name, array in inputs.items()}
        return Dataset(flat_inputs, expected, scales, self._is_random)

    def _inputs(self, seed: list[int]) -> dict[str, Array]:
        inputs: dict[str, Array] = {}
        for argument in self._instance.workload.arguments:
            if argument.is_input:
                random = np.random.default_rng([zlib.crc32(argument.name.encode()), *seed])
                state_before = random.bit_generator.state
                inputs[argument.name] = self._fill(argument, random, inputs)
                self._is_random |= random.bit_generator.state != state_before
        return inputs

    def _fill(self, argument: Argument, random: np.random.Generator, earlier: Mapping[str, Array]) -> Array:
        name = argument.name
        shape = self._instance.shapes[name]
        dtype = self._instance.dtypes[name]
        key = f"arguments.{name}.fill"
        match argument.fill:
            case Expression():
                return np.full(shape, self._instance.constant_fill(argument))
            case Range():
                return self._within(argument.fill, name, random)
            case ArrayFile(file=file):
                values = self._read_array(file, key)
            case Function():
                values = self._call(argument.fill, key, {"rng": random, "shape": shape, "dtype": dtype, **earlier})
            case Recipe():
                values = self._follow(argument.fill, name, random)
            case _:
                return self._widened(random_array(random, shape, dtype))
        return self._conform(values, name, key)

    def _widened(self, values: Array) -> Array:
        """Stretch floats that have the default fill to the draw's reach."""
        if values.dtype.kind not in "fc" or self._reach == 1:
            return values
        if values.dtype == np.float16:
            values *= min(self._reach, _WIDEST_HALF)
        else:
            values *= self._reach
        return values

    def _read_array(self, file: str, key: str) -> Array:
        content = io.BytesIO(self._instance.workload.bundle.files[file])
        try:
            return np.lib.format.read_array(content, allow_pickle=False)
        except (ValueError, EOFError, OSError, TokenError) as error:
            raise InputError(f"{self._origin}: {key}: {file} is not a plain .npy array: {error}") from None

    def _within(self, bounds: Range, name: str, random: np.random.Generator) -> Array:
        instance = self._instance
        shape = instance.shapes[name]
        dtype = instance.dtypes[name]
        low = instance.scalar(name, bounds.low, instance.scope).real.item()
        high = instance.scalar(name, bounds.high, instance.scope).real.item()
        if not (low < high and math.isfinite(high - low)):
            raise bounds.high.error(f"a range needs a finite `low` below its `high`, unlike {low} and {high}")
        if dtype.kind in "biu":
            return np.asarray(random.integers(low, high, shape, dtype, endpoint=True))
        real = np.finfo(dtype).dtype
        shape_of_reals = (*shape, 2) if dtype.kind == "c" else shape
        below_high = np.nextafter(real.type(high), real.type(low))  # Rounding may have reached it.
        values = np.empty(math.prod(shape_of_reals), real)
        for start in range(0, values.size, _DRAWN_AT_ONCE):  # They are drawn as doubles, which take more room.
            piece = values[start : start + _DRAWN_AT_ONCE]
            piece[:] = np.minimum(random.uniform(low, high, piece.size).astype(real), below_high)
        return values.view(dtype).reshape(shape)

    def _follow(self, recipe: Recipe, name: str, random: np.random.Generator) -> Array:
        instance = self._instance
        count = math.prod(instance.shapes[name])
        where = f"{self._origin}: {name}"
        return follow_recipe(recipe, count, instance.dtypes[name], random, instance.workload.bundle, where)

    def _expected(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        workload = self._instance.workload
        reference = workload.check.reference
        if reference is None:
            return {}
        outputs = [argument.name for argument in workload.arguments if argument.is_output]
        outputs = [name for name in outputs if name not in workload.unreferenced]
        if isinstance(reference, Function):
            answers = self._by_output(self._call(reference, _REFERENCE, inputs), outputs)
        else:
            answers = {name: self._follow(recipe, name, np.random.default_rng(0)) for name, recipe in reference.items()}
        expected = {name: self._conform(answers[name], name, _REFERENCE).ravel() for name in outputs}
        if isinstance(reference, Function):
            for name in outputs:
                self._require_fit(np.ravel(answers[name]), expected[name], name)
        return expected

    def _by_output(self, returned: Any, outputs: list[str]) -> Mapping[str, Any]:
        """A reference returns a dict or, if there is one output, may return just that."""
        refusal = f"{self._origin}: {_REFERENCE}: it must return a dict with the keys {outputs}"
        if isinstance(returned, Mapping):
            if set(returned) != set(outputs):
                raise InputError(f"{refusal}, not {list(returned)}")
            return returned
        if returned is None or len(outputs) != 1:
            raise InputError(f"{refusal}, not {type(returned).__name__}")
        return {outputs[0]: returned}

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
            value = given[lost.argmax()]
            dtype = stored.dtype
            raise InputError(
                f"{self._origin}: {_REFERENCE}: the answer {value} for {name} does not fit its type, {dtype}. "
                f'Widen the type or use smaller inputs. If it is meant to wrap or round, return .astype("{dtype}").'
            )

    def _conform(self, values: Any, name: str, key: str) -> Array:
        """Return values in the named argument's type and shape. Raises InputError if they cannot be meant for it."""
        shape = self._instance.shapes[name]
        dtype = self._instance.dtypes[name]
        try:
            array = np.asarray(values)
        except ValueError as error:
            raise InputError(f"{self._origin}: {key}: the values for {name} are not an array: {error}") from None
        is_real = array.dtype.kind in "biuf"
        are_both_complex = array.dtype.kind == dtype.kind == "c"
        if not is_real and not are_both_complex:
            raise InputError(f"{self._origin}: {key}: the values for {name} are {array.dtype}, not {dtype}")
        if not _can_reshape(array, shape):
            raise InputError(f"{self._origin}: {key}: {name} has the shape {shape}, but the values have {array.shape}")
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(array.astype(dtype).reshape(shape))

    def _call(self, function: Function, key: str, given: Mapping[str, Any]) -> Any:
        """Where names clash, an array comes first, then a scalar, and then anything else in `given`."""
        arrays = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
        offered = {**given, **self._scalars, **arrays}
        derived = {name: partial(self._instance.scope.__getitem__, name) for name in self._fixed_derived}
        assert self._code
        return self._code.call(function, f"{self._origin}: {key}", offered, derived)


def _can_reshape(array: Array, shape: tuple[int, ...]) -> bool:
    """Axes may be joined or split. As many axes with other lengths are a mistake, such as a transposition."""
    if array.size != np.prod(shape):
        return False
    given = [extent for extent in array.shape if extent != 1]
    declared = [extent for extent in shape if extent != 1]
    return len(given) != len(declared) or given == declared


def random_array(random: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Floats lie in [-1, 1). Bytes take all their values, and wider integers stay small enough to sum."""
    if dtype.kind == "c":
        return random_array(random, (*shape, 2), np.finfo(dtype).dtype).view(dtype).reshape(shape)
    if dtype.kind == "f":
        drawn_as = np.float64 if dtype == np.float64 else np.float32
        values = random.random(shape, drawn_as)
        values *= 2
        values -= 1
        return np.asarray(values.astype(dtype, copy=False))
    if dtype.kind == "b":
        return np.asarray(random.integers(2, size=shape).astype(dtype))
    bounds = np.iinfo(dtype)
    low = max(bounds.min, -1000)
    high = min(bounds.max, 1000)
    return np.asarray(random.integers(low, high, shape, dtype, endpoint=True))
