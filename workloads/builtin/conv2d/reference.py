"""The correct answer for the conv2d workload."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray


def conv2d(
    images: NDArray[np.float32], weights: NDArray[np.float32], stride: int, padding: int
) -> dict[str, NDArray[np.float32]]:
    """Convolve in float64, so that the whole tolerance is left for the kernel's own rounding."""
    border = (padding, padding)
    padded = np.pad(images.astype(np.float64), [(0, 0), border, border, (0, 0)])
    size = weights.shape[0]
    windows = sliding_window_view(padded, size, axis=1)[:, ::stride]
    windows = sliding_window_view(windows, size, axis=2)[:, :, ::stride]
    output = np.zeros((*windows.shape[:3], weights.shape[3]))
    # Tap by tap, because all the windows at once would take size * size times the memory.
    for dy, dx in np.ndindex(size, size):
        output += windows[..., dy, dx] @ weights[dy, dx].astype(np.float64)
    return {"output": output.astype(np.float32)}
