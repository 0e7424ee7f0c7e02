from typing import Any

import numpy as np
from numpy.typing import NDArray


def signal(rng: np.random.Generator, shape: tuple[int, ...], values: str) -> NDArray[np.int8]:
    low, high = {"mixed": (-128, 127), "negative": (-128, -1), "positive": (1, 127)}[values]
    return rng.integers(low, high, shape, np.int8, endpoint=True)


def convert(x: NDArray[np.int8], zero_point: int, scale: float) -> dict[str, NDArray[Any]]:
    with np.errstate(all="ignore"):
        return {"y": (x.astype(np.int32) - zero_point).astype(np.float32) * np.float32(scale)}
