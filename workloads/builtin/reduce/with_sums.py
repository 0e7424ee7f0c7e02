"""The inputs and the correct answer for reduce-cuda, which can also sum."""

from typing import Any

import numpy as np
import reference  # type: ignore[import-not-found]  # It lies beside this file.
from numpy.typing import NDArray

LARGEST_TERM = 32


def make_input(n: int, op: str, dtype: str, values: str, rng: np.random.Generator) -> NDArray[Any]:
    """Sum small whole numbers of both signs, which float32 adds exactly in any order. None is zero.

    A tolerance for rounding would also excuse a kernel that skips some of a hundred million elements.
    """
    if op != "sum":
        return np.asarray(reference.make_input(n, dtype, values, rng))
    terms = rng.integers(-LARGEST_TERM, LARGEST_TERM, n, np.int8)
    terms += terms >= 0
    return terms.astype(np.float32)


def reduce(x: NDArray[Any], op: str) -> dict[str, NDArray[Any]]:
    if op != "sum":
        return dict(reference.reduce(x, op))
    return {"result": np.array([x.sum(dtype=np.float64)], np.float32)}
