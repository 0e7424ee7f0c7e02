import numpy as np
from numpy.typing import NDArray


def saxpy(n: int, a: float, x: NDArray[np.float32], y: NDArray[np.float32], PIECE: int) -> None:
    """y = a * x + y, in pieces whose products stay in the cache."""
    products = np.empty(PIECE, x.dtype)
    for start in range(0, n, PIECE):
        piece = x[start : start + PIECE]
        y[start : start + PIECE] += np.multiply(piece, a, out=products[: piece.size])
