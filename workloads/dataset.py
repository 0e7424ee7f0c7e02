"""A study's inputs and reference answers."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tunefleet.core.errors import InputError
from tunefleet.core.quotas import memory_bytes
from tunefleet.core.values import Array, Config, Problem
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.checkable import require_checkable
from tunefleet.workloads.data_files import file_of
from tunefleet.workloads.dtypes import has_floats, is_float, widened
from tunefleet.workloads.given_arrays import conform, require_fit, require_unchanged
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.npy_files import read_array, save_array
from tunefleet.workloads.parts import Argument, ArrayFile, Function, Range, Recipe
from tunefleet.workloads.random_arrays import drawn, random_array, random_within, stretched
from tunefleet.workloads.t1_arrays import follow_recipe
from tunefleet.workloads.templates import placeholders_in
from tunefleet.workloads.user_code import WorkloadCode, for_user_code
from tunefleet.workloads.valid_part import padded, require_valid_part

LARGE_BYTES = 16 << 20
"""From this size on, arguments travel as files, and nothing of their size is kept only to save time."""

_REFERENCE = "check.reference"
_FEW_OUTPUTS = 16
_IN_EVERY_INTEGER_TYPE = 127
_EXTRA_DRAWS = 4
"""An output with few elements gets its typical size from this many more sets of inputs."""


@dataclass(frozen=True)
class Draw:
    """Names one set of inputs. Floats that have the default fill lie within `reach` of zero.

    `variant` has the values of the parameters that the data depends on.
    """

    problem: Problem
    seed: int
    reach: float = 1.0
    variant: Config = field(default_factory=dict)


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
            save_array(input_file(folder, name), values)
        for name, values in self.expected.items():
            save_array(expected_file(folder, name), values)


def input_file(folder: Path, name: str) -> Path:
    return folder / f"input-{name}.npy"


def expected_file(folder: Path, name: str) -> Path:
    return folder / f"expected-{name}.npy"


def has_default_floats(instance: Instance) -> bool:
    """Whether a draw's `reach` changes any input."""
    for name, argument in instance.arguments.items():
        if argument.is_input and argument.fill is None and has_floats(instance.dtypes[name]):
            return True
    return False


def spread_sample(values: Array) -> Array:
    """Return a view of about 65,000 of the values, or of all if they are not many more."""
    stride = (values.size >> 16) | 1  # An odd one does not keep to one column of a power-of-two matrix.
    return values[::stride]


def typical_size(values: Array) -> float:
    """The median, so that a few huge values cannot excuse errors in all the others."""
    if not is_float(values.dtype):
        return 0.0
    sizes = np.abs(widened(spread_sample(values))).astype(np.float64)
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
    require_checkable(instance.workload)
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
        """Return the values of the problem and the variant, and the scalar arguments that follow from them."""
        instance = self._instance
        scalars: dict[str, Any] = instance.problem | instance.variant
        for argument in instance.workload.arguments:
            if argument.value and self._is_fixed(argument.value):
                scalars[argument.name] = for_user_code(instance.scalar(argument.name, argument.value, instance.scope))
            elif argument.is_null:
                scalars[argument.name] = None
        return scalars

    def _is_fixed(self, expression: Expression) -> bool:
        """Whether it has one value for all devices, and all configs that share this data."""
        inputs = self._instance.workload.inputs_of(expression)
        return all(name in self._instance.scope.known and not name.startswith("device.") for name in inputs)

    def dataset(self, seed: int) -> Dataset:
        inputs = self._inputs([seed])
        expected = self._expected(inputs)
        samples = [expected]
        # One result can be near zero by chance, and would then set a tolerance that rounding alone exceeds.
        if any(answer.size < _FEW_OUTPUTS and is_float(answer.dtype) for answer in expected.values()):
            samples += [self._expected(self._inputs([seed, draw])) for draw in range(1, _EXTRA_DRAWS + 1)]
        scales = {}
        for name, answers in expected.items():
            if answers.dtype.names or self._instance.arguments[name].valid:
                continue  # Each field, or the part that counts, is looked at where it is compared.
            if len(samples) > 1:
                answers = np.concatenate([sample[name] for sample in samples])
            scales[name] = typical_size(answers)
        flat_inputs = {name: array.ravel(self._instance.arguments[name].order) for name, array in inputs.items()}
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
            case ArrayFile():
                return self._from_file(argument, f"{self._origin}: {key}")
            case Function():
                values = self._call(argument.fill, key, {"rng": random, "shape": shape, "dtype": dtype, **earlier})
            case Recipe():
                values = self._follow(argument.fill, name, random)
            case _:
                return self._random(argument, random)
        return conform(values, name, self._instance, f"{self._origin}: {key}")

    def _from_file(self, argument: Argument, where: str) -> Array:
        instance = self._instance
        file = file_of(instance.workload, argument.name, instance.scope)
        where = f"{where}: {file}"
        values = read_array(instance.workload.bundle.files[file], instance.dtypes[argument.name], where)
        conformed = conform(values, argument.name, instance, where)
        require_unchanged(values, conformed, argument.name, where, argument.order)
        return conformed

    def _within(self, bounds: Range, name: str, random: np.random.Generator) -> Array:
        scope = self._instance.scope
        limits = [bounds.low.evaluate(scope), bounds.high.evaluate(scope)]
        draw = partial(random_within, random, limits, alike_in_all_types=self._has_tuned_type(name))
        try:
            return drawn(draw, self._instance.shapes[name], self._instance.dtypes[name])
        except ValueError as error:
            raise bounds.high.error(str(error)) from None

    def _random(self, argument: Argument, random: np.random.Generator) -> Array:
        """Where the type is a parameter, all types get the same numbers, as nearly as they can hold them."""
        shape = self._instance.shapes[argument.name]
        dtype = self._instance.dtypes[argument.name]
        is_tuned = self._has_tuned_type(argument.name)
        if is_tuned and dtype.kind in "iu" and self._instance.workload.unreferenced:
            return random.integers(0, _IN_EVERY_INTEGER_TYPE, shape, endpoint=True).astype(dtype)
        if is_tuned and is_float(dtype):
            widest = np.dtype(np.complex128 if dtype.kind == "c" else np.float64)
            return stretched(random_array(random, shape, widest).astype(dtype), self._reach)
        return drawn(lambda *form: stretched(random_array(random, *form), self._reach), shape, dtype)

    def _has_tuned_type(self, name: str) -> bool:
        names = frozenset(placeholders_in([self._instance.arguments[name].type]))
        return bool(self._instance.scope.inputs(names) & self._instance.variant.keys())

    def _follow(self, recipe: Recipe, name: str, random: np.random.Generator) -> Array:
        instance = self._instance
        count = math.prod(instance.shapes[name])
        where = f"{self._origin}: {name}"
        return follow_recipe(recipe, count, instance.dtypes[name], random, instance.workload.bundle, where)

    def _expected(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        workload = self._instance.workload
        reference = workload.check.reference
        outputs = [name for name in workload.answered if name not in workload.unreferenced]
        if reference is None or not outputs:
            return {}
        if isinstance(reference, Function):
            answers = self._by_output(self._call(reference, _REFERENCE, inputs), outputs)
        else:
            answers = {name: self._follow(recipe, name, np.random.default_rng(0)) for name, recipe in reference.items()}
        where = f"{self._origin}: {_REFERENCE}"
        expected = {}
        given_sizes = {}
        for name in outputs:
            argument = self._instance.arguments[name]
            answer = answers[name]
            if argument.valid:
                answer, given_sizes[name] = padded(answer, name, self._instance)
            conformed = conform(answer, name, self._instance, where)
            if isinstance(reference, Function):
                require_fit(answer, conformed, name, where, may_overflow=self._reach != 1, order=argument.order)
            expected[name] = conformed.ravel(argument.order)
        for name, size in given_sizes.items():
            require_valid_part(size, name, self._instance, expected, where)
        return expected

    def _by_output(self, returned: Any, outputs: list[str]) -> Mapping[str, Any]:
        """A reference returns a dict or, if there is one output, may return just that."""
        refusal = f"{self._origin}: {_REFERENCE}: it must return a dict with the keys {outputs}"
        unchecked = {name for name, argument in self._instance.arguments.items() if argument.unchecked}
        if isinstance(returned, Mapping):
            if set(returned) - unchecked != set(outputs):
                raise InputError(f"{refusal}, not {list(returned)}")
            return returned
        if returned is None or len(outputs) != 1:
            raise InputError(f"{refusal}, not {type(returned).__name__}")
        return {outputs[0]: returned}

    def _call(self, function: Function, key: str, given: Mapping[str, Any]) -> Any:
        """Where names clash, an array comes first, then a scalar, and then anything else in `given`."""
        arrays = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
        offered = {**given, **self._scalars, **arrays}
        derived = {name: partial(self._instance.scope.__getitem__, name) for name in self._fixed_derived}
        assert self._code
        return self._code.call(function, f"{self._origin}: {key}", offered, derived)
