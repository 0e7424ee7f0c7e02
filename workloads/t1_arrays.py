"""Arrays made as a T1 file describes them."""

from typing import Any

import numpy as np

from tunefleet.core.errors import InputError
from tunefleet.core.values import Array
from tunefleet.search.expressions.parse import Expression, Scope
from tunefleet.search.expressions.vectorised import Column, scores
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.parts import Recipe

_PIECE = 1 << 18
"""How many elements a generator makes at a time."""


def follow_recipe(
    recipe: Recipe, count: int, dtype: np.dtype[Any], random: np.random.Generator, bundle: Bundle, where: str
) -> Array:
    match recipe.kind:
        case "constant":
            return np.full(count, recipe.value)
        case "normal":
            return random.standard_normal(count, np.float32)
        case "uniform":
            if recipe.seed is not None:
                random = np.random.default_rng(recipe.seed)
            values = random.random(count) * recipe.value
            if dtype.kind == "f":
                return values
            return np.floor(values)
        case "raw":
            data = bundle.files[recipe.source]
            if len(data) != count * dtype.itemsize:
                needed = f"{count:,} elements of {dtype} take {count * dtype.itemsize:,}"
                raise InputError(f"{where}: {recipe.source} has {len(data):,} bytes, but {needed}")
            return np.frombuffer(data, dtype)
        case "generator":
            return _generate(Expression(recipe.source, where), count)


def _generate(expression: Expression, count: int) -> Array:
    """Return the expression's value for each index `i`."""
    values = np.empty(count)
    for start in range(0, count, _PIECE):
        indices = range(start, min(count, start + _PIECE))
        column = Column(list(indices), np.arange(len(indices)))
        result = scores(expression, Scope(), {"i": column})
        if np.any(result.failed):
            first_failed = start + int(np.argmax(result.failed))
            culprit = expression.evaluate({"i": first_failed})
            raise expression.error(f"{culprit!r} is not a number")
        values[start : indices.stop] = result.values
    return values
