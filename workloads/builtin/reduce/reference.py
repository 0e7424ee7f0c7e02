"""The inputs and the correct answer for the reduce workloads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FLOAT_RANGES = {"negative": (-1.0, -0.01), "positive": (0.01, 1.0)}


def make_input(n: int, dtype: str, values: str, rng: np.random.Generator) -> NDArray[Any]:
    """Give each answer one place. In a long uniform draw the extremes repeat, which would excuse skipped elements."""
    if dtype == "uint8":
        low, high = (1.0 if values == "positive" else 0.0), 255.9
    else:
        low, high = FLOAT_RANGES.get(values, (-1.0, 1.0))
    margin = (high - low) / 16
    x = (rng.random(n, np.float32) * (high - low - 4 * margin) + (low + 2 * margin)).astype(dtype)
    planted = [low + margin * rng.random(), high - margin * rng.random()]
    if values == "infinite":
        planted += [[-np.inf], [np.inf], [-np.inf, np.inf]][rng.integers(3)]
    if values == "nan":
        planted.append(np.copysign(np.nan, rng.random() - 0.5))
    for value in planted:
        x[_place(n, rng)] = value
    return x


def _place(n: int, rng: np.random.Generator) -> int:
    """Any index, but often one at or near an end, where kernels go wrong."""
    near_end = int((n + 1) ** rng.random()) - 1
    return (int(rng.integers(n)), near_end, n - 1 - near_end, n - 1 - near_end)[rng.integers(4)]


def reduce(x: NDArray[Any], op: str) -> dict[str, NDArray[Any]]:
    answers = {"min": [np.min], "max": [np.max], "minmax": [np.min, np.max]}[op]
    return {"result": np.array([answer(x) for answer in answers], x.dtype)}
