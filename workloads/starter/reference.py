"""The correct answer. The function gets the inputs and problem values that it names."""

import numpy as np
from numpy.typing import NDArray


def saxpy(a: np.float32, x: NDArray[np.float32], y: NDArray[np.float32]) -> dict[str, NDArray[np.floating]]:
    return {"y": a * x + y}
