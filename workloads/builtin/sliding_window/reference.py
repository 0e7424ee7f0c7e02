"""The inputs and the correct answer for the sliding-window workload."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _draw(rng: np.random.Generator, size: int, dtype: np.dtype[Any], values: str) -> Array:
    if dtype.kind == "c":
        return _draw(rng, 2 * size, np.finfo(dtype).dtype, values).view(dtype)
    drawn: Array
    if dtype.kind == "f":
        drawn = rng.uniform(-1, 1, size) * (1e15 if values == "wide" else 1)
    elif values == "wide":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, size, dtype, endpoint=True)
    else:
        drawn = rng.integers(-1000, 1000, size, endpoint=True)
    if values in ("negative", "positive"):
        drawn = (np.abs(drawn) + 1) * (-1 if values == "negative" else 1)
    # In an unsigned type, negative numbers wrap to the top of the range.
    return drawn.astype(dtype)


def signal(rng: np.random.Generator, n: int, m: int, dtype: np.dtype[Any], values: str) -> Array:
    """NaNs are sparse, so that most windows have none and one that spreads too far shows."""
    drawn = _draw(rng, n, np.dtype(dtype), values)
    if values == "nan":
        drawn[rng.integers(n, size=1 + n // (8 * m))] = np.nan
    return drawn


def weights(rng: np.random.Generator, m: int, dtype: np.dtype[Any], values: str) -> Array:
    """A negative signal gets positive weights, so that the products are negative too."""
    drawn = _draw(rng, m, np.dtype(dtype), "positive" if values == "negative" else values)
    if values == "infinite":
        drawn[rng.integers(m)] = np.inf
    return drawn


def sliding_window(a: Array, v: Array, op: str, before: int, after: int, exchanged: int) -> dict[str, Array]:
    """Floats are computed in 64 bits, so that the whole tolerance is left for the kernel's own rounding."""
    working = np.promote_types(a.dtype, np.float64) if a.dtype.kind in "fc" else a.dtype
    moving, fixed = a.astype(working), v.astype(working).conj()
    if exchanged:
        moving, fixed = fixed, moving
    moving = np.pad(moving, (before, after))
    count = moving.size - fixed.size + 1
    reduction = {"sum": np.add, "min": np.minimum, "max": np.maximum}[op]
    with np.errstate(invalid="ignore"):
        out = moving[:count] * fixed[0]
        for j in range(1, fixed.size):
            reduction(out, moving[j : j + count] * fixed[j], out=out)
    return {"out": (out[::-1] if exchanged else out).astype(a.dtype)}
