"""y = a * x + y, in chunks. Small ones stay in the cache, and large ones need fewer calls."""

import numpy as np
from numpy.typing import NDArray


def saxpy(n: int, a: np.float32, x: NDArray[np.float32], y: NDArray[np.float32], CHUNK: int) -> None:
    for start in range(0, n, CHUNK):
        part = slice(start, start + CHUNK)
        y[part] += a * x[part]
