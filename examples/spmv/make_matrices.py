"""Writes three square matrices in CSR form. For one of SciPy's, save its indptr, indices and data in the same way."""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent / "matrices"
random = np.random.default_rng(0)


def save(name, row_lengths, reach):
    """The values of a row lie at most `reach` columns from the diagonal."""
    rows = len(row_lengths)
    diagonal = np.repeat(np.arange(rows), row_lengths)
    columns = (diagonal + random.integers(-reach, reach + 1, len(diagonal))) % rows
    np.save(FOLDER / f"{name}-starts.npy", np.r_[0, np.cumsum(row_lengths)].astype(np.int32))
    np.save(FOLDER / f"{name}-columns.npy", columns.astype(np.int32))
    np.save(FOLDER / f"{name}-values.npy", random.uniform(-1, 1, len(columns)).astype(np.float32))


FOLDER.mkdir(exist_ok=True)
save("band", np.full(500, 67), reach=100)
save("mesh", np.full(3000, 5), reach=50)
save("web", np.minimum(random.zipf(1.8, 2000) - 1, 300), reach=1000)
