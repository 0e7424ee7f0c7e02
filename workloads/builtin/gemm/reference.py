"""The correct answer for the gemm workload."""

import numpy as np
from numpy.typing import NDArray


def gemm(a: NDArray[np.float32], b: NDArray[np.float32]) -> dict[str, NDArray[np.float32]]:
    """Multiply in float64, so that the whole tolerance is left for the kernel's own rounding."""
    product = a.astype(np.float64) @ b.astype(np.float64)
    return {"c": product.astype(np.float32)}
